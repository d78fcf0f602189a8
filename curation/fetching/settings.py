from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from pairloom.curation.core.config import Section


class FetchSettings(Section):
    allow_private: bool = False
    """Allow loopback and private addresses."""
    per_host: PositiveInt = 16
    """Requests in flight to one host, across the whole job."""
    connections: int = Field(256, ge=1, le=4096)
    """Requests in flight from one worker."""
    timeout: PositiveFloat = 30
    """Seconds that one try at a URL may take in all, redirects included."""
    silence: PositiveFloat = 8
    """Seconds that a host may take to accept a connection or to send its next byte."""
    max_bytes: PositiveInt = 32 << 20
    """A larger file is refused."""
    retries: NonNegativeInt = 2
    """Further tries after a server error or a broken connection. A timeout waits for the next run."""
    opt_outs: bool = True
    """Honour robots.txt, `X-Robots-Tag` and `tdm-reservation`. Turn this off only for servers of your own."""
    user_agent: str = Field("pairloom/0.1", pattern=r"^[A-Za-z][ -~]*$")
    """Sent with every request. Its first word is the name looked for in opt-outs."""
    max_failure_share: float = Field(0.5, gt=0, le=1)
    """The job fails if this share of its URLs, and at least five, failed for a temporary cause."""

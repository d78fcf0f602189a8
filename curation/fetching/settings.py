from pydantic import PositiveInt

from pairloom.curation.config import Section


class FetchSettings(Section):
    allow_private: bool = False
    """Allow loopback and private addresses."""
    per_host: PositiveInt = 16
    """Requests in flight to one host, across the whole job."""

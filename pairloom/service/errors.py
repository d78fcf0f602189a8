from pairloom.curation.core.errors import PairloomError


class NotFound(PairloomError):
    """The request names something that does not exist."""

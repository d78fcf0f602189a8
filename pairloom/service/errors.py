from pairloom.curation.errors import PairloomError


class NotFound(PairloomError):
    """The request names something that does not exist."""

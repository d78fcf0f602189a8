from pairloom.curation.config import Section


class DedupSettings(Section):
    near: bool = True
    """Look for near duplicates."""

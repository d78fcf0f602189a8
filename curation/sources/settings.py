from pairloom.curation.config import Section


class SourceSettings(Section):
    pass

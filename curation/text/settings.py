from pairloom.curation.config import Section


class TextSettings(Section):
    pass

from pydantic import PositiveInt

from pairloom.curation.config import Section


class SourceSettings(Section):
    image_column: str | None = None
    """The column with the image's bytes, URL or path, if it has none of the usual names."""
    text_columns: tuple[str, ...] = ()
    """The columns with texts, if they have none of the usual names. Each gives a caption."""
    lang_column: str | None = None
    """The column with the texts' language, if it is not `lang` or `language`."""
    id_column: str | None = None
    """The column with your own id for a row, if it is not `id`, `uid`, `image_id`, `sample_id` or `key`."""
    max_image_bytes: PositiveInt = 64 << 20
    """Larger image files and tar members fail as `too_large` without being read."""

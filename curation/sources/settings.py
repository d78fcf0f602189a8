import re

from pydantic import PositiveInt, field_validator

from pairloom.curation.core.config import Section

TEMPLATE_FIELD = re.compile(r"\{([^{}]+)\}")


class SourceSettings(Section):
    url_column: str | None = None
    """The column with the image's HTTP or HTTPS address, if it has none of the usual names. List several as `a,b`."""
    image_column: str | None = None
    """The column with the image's bytes, path or address, if it has none of the usual names. List several as `a,b`."""
    text_columns: tuple[str, ...] = ()
    """The columns with texts, if they have none of the usual names. Each gives a caption."""
    text_template: str | None = None
    """A text made from several columns, such as `{brand} {title}`. It replaces the columns with the usual names."""
    lang_column: str | None = None
    """The column with the texts' language, if it is not `lang` or `language`."""
    id_column: str | None = None
    """The column with your own id for a row, if it is not `id`, `uid`, `image_id`, `sample_id` or `key`."""
    encoding: str | None = None
    """The encoding of CSV, TSV, JSON and `.txt` files, such as `cp1250`. By default it is told from their bytes."""
    folder_labels: bool = True
    """An image with no text beside it takes the name of its sub-folder as its text."""
    max_image_bytes: PositiveInt = 64 << 20
    """Larger image files and tar members fail as `too_large` without being read."""

    @field_validator("text_template")
    @classmethod
    def _names_a_column(cls, template: str | None) -> str | None:
        if template is not None and (
            not TEMPLATE_FIELD.search(template) or set("{}") & set(TEMPLATE_FIELD.sub("", template))
        ):
            raise ValueError("put each column's name in one pair of braces, as in {brand} {title}")
        return template

    @field_validator("encoding")
    @classmethod
    def _is_text_encoding(cls, encoding: str | None) -> str | None:
        try:
            b"\xff".decode(encoding or "utf-8", "replace")
        except (LookupError, UnicodeError):
            raise ValueError("not the name of an encoding; try utf-8, utf-16-le or cp1252") from None
        return encoding

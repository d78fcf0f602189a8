"""A version's report as one HTML page that needs no network."""

import base64
import io
from typing import Any

from PIL import Image

from pairloom.curation.core.store import Store
from pairloom.curation.dataset.packs import read_unchecked
from pairloom.curation.report import content, reasons, summary
from pairloom.curation.report.templates import page_environment
from pairloom.curation.report.text import counted, evidence

_THUMBNAIL = (240, 168)


def render_page(store: Store, report: dict[str, Any]) -> str:
    def thumbnail(row: dict[str, Any], size: tuple[int, int] = _THUMBNAIL) -> str | None:
        if not row.get("pack") or row.get("reason") in reasons.NEVER_SHOWN:
            return None
        image, small = Image.open(io.BytesIO(read_unchecked(store, row))), io.BytesIO()
        image.thumbnail(size)
        image.save(small, "JPEG", quality=80)
        return "data:image/jpeg;base64," + base64.b64encode(small.getvalue()).decode()

    environment = page_environment(__package__)
    environment.filters.update(
        thumbnail=thumbnail, evidence=evidence, counted=counted, number="{:,}".format, tail=_tail
    )
    return environment.get_template("report.html").render(
        report=report,
        meanings=reasons.MEANINGS,
        never_shown=reasons.NEVER_SHOWN,
        verdicts=summary.VERDICTS,
        limits={"listed": content.MAX_LISTED, "examples": summary.MAX_EXAMPLES, "copies": summary.MAX_COPIES_SHOWN},
    )


def _tail(location: str, length: int) -> str:
    """Locations differ at their end."""
    return location if len(location) <= length else "…" + location[1 - length :]

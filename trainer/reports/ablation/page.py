"""An ablation as one HTML page that needs no network."""

from typing import Any

from pairloom.curation.report.templates import page_environment


def render_page(ablation: dict[str, Any]) -> str:
    environment = page_environment(__package__)
    rows = [row for table in ("equal_steps", "equal_seconds") for row in ablation[table].values()]
    top = max(row["score"]["high"] for row in rows) or 1
    environment.filters.update(
        number="{:,.0f}".format,
        points=lambda share: f"{100 * share:.1f}",
        across=lambda score: f"{100 * max(0, score) / top:.1f}%",
    )
    return environment.get_template("ablation.html").render(ablation)

"""An ablation as one HTML page that needs no network."""

from typing import Any

from pairloom.curation.report.templates import page_environment
from pairloom.trainer.runs.scores import set_description


def render_page(ablation: dict[str, Any]) -> str:
    environment = page_environment(__package__)
    rows = [row for table in ("equal_steps", "equal_seconds") for row in ablation[table].values()]
    top = max(row["score"]["high"] for row in rows) or 1
    environment.filters.update(
        number="{:,.0f}".format,
        points=lambda share: f"{100 * share:.1f}",
        across=lambda score: f"{100 * max(0, score) / top:.1f}%",
    )
    return environment.get_template("ablation.html").render(
        ablation, scored_on=scored_on(ablation), work=work_done(ablation)
    )


def scored_on(ablation: dict[str, Any]) -> str:
    about = ablation["set"]
    return f"Scored on {set_description(about['identity'], about['sizes'])}, where chance is {about['chance']:.1%}."


def work_done(ablation: dict[str, Any]) -> str:
    counts = (
        "Runs: {trained} trained now, {scored_again} trained earlier and scored again, {reused} reused as they were."
    )
    return counts.format(**ablation["trials"])

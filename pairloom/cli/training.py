"""The commands that train models."""

from argparse import ArgumentParser, Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command, add_dataset, add_settings
from pairloom.cli.output import show

_LANGUAGES_SHOWN = 8


def add_commands(commands: Any) -> None:
    command = _add_recipe(add_command(commands, "train", train, json=True))
    command.add_argument("further", nargs="*", metavar="DATASET", help="more datasets; `selection.sources` weighs them")
    command.add_argument(
        "--out", required=True, metavar="RUN", help="a new run, or one to resume: a folder or fsspec URL"
    )
    command.add_argument("--address", metavar="RAY_ADDRESS", help="join this Ray cluster; default: start one here")
    command = _add_recipe(add_command(commands, "ablate", ablate, json=True))
    command.add_argument(
        "--out", default="ablation", metavar="DIR", help="for the runs and the page (default: ablation)"
    )
    command.add_argument("--policy", action="append", help="compare this one with uniform; may repeat (default: all)")
    command.add_argument("--seeds", type=int, default=3, metavar="N", help="runs of each kind (default: 3)")
    command.add_argument("--validation", metavar="SOURCE", help="score on this; default: on a part of the dataset")


def train(arguments: Namespace) -> None:
    """Train an encoder on a dataset, or resume a run."""
    from pairloom.trainer.reports.selection import selection_in_words, selection_of
    from pairloom.trainer.runs.logs import last_metrics, summed_mixture

    datasets = [arguments.dataset, *arguments.further]
    run = pairloom.train(datasets, arguments.out, address=arguments.address, **_recipe(arguments))
    last = last_metrics(run.store)
    languages = summed_mixture(run.mixture(), "lang").sort_by([("chosen", "descending")]).to_pylist()
    summary = "Trained {step:,} steps on {examples:,} pairs in {seconds:,.0f} s; last loss {loss:.3f}."
    selection = selection_of(run)
    lines = [summary.format(**last), selection_in_words(selection)] if last else []
    lines.append(f"{'language':10}{'offered':>14}{'ruled out':>14}{'chosen':>14}")
    for counts in languages[:_LANGUAGES_SHOWN]:
        lines.append("{lang!s:10}{offered:14,}{ruled_out:14,}{chosen:14,}".format(**counts))
    result = {"run": run.url, "last": last, "languages": languages, "selection": selection}
    show(result, "\n".join([*lines, f"Run: {run.url}"]), arguments.json)


def ablate(arguments: Namespace) -> None:
    """Find the selection policy that suits a dataset, in short runs."""
    from pairloom.trainer.reports.ablation.page import scored_on, work_done

    options = {"policies": arguments.policy} if arguments.policy else {}
    options |= {"seeds": arguments.seeds, "validation": arguments.validation}
    ablation = pairloom.ablate(arguments.dataset, arguments.out, **options, **_recipe(arguments))
    lines = [f"{'mean recall':16}{'equal steps':>14}{'equal seconds':>16}"]
    for policy, by_steps in ablation["equal_steps"].items():
        by_seconds = ablation["equal_seconds"][policy]
        lines.append(f"{policy:16}{by_steps['score']['mean']:14.1%}{by_seconds['score']['mean']:16.1%}")
    lines += [scored_on(ablation), work_done(ablation)]
    lines += ["Use selection.policy={policy}. {because}".format(**ablation["recommended"]), f"Page: {ablation['page']}"]
    show(ablation, "\n".join(lines), arguments.json)


def _add_recipe(command: ArgumentParser) -> ArgumentParser:
    add_dataset(command)
    command.add_argument("--recipe", metavar="NAME", help="`pairloom settings` lists them (default: tiny)")
    add_settings(command)
    return command


def _recipe(arguments: Namespace) -> dict[str, Any]:
    from pairloom.curation.core.config import parse_assignments

    return {"recipe": arguments.recipe, "settings": parse_assignments(arguments.set), "config": arguments.config}

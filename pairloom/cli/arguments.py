"""The commands and their options."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any, NoReturn

from pairloom.cli import datasets, models, settings


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pairloom: {message} (see `{self.prog} --help`)\n")


def parser() -> ArgumentParser:
    root = _Parser(prog="pairloom", description="Curate image-text data and train SigLIP 2 encoders on it.")
    commands = root.add_subparsers(required=True, metavar="COMMAND")
    _add_dataset_commands(commands)
    _add_model_commands(commands)
    _command(commands, "settings", settings.settings)
    return root


def _command(commands: Any, name: str, run: Callable[[Namespace], None], *, json: bool = False) -> ArgumentParser:
    command = commands.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
    command.set_defaults(command=run)
    if json:
        command.add_argument("--json", action="store_true", help="print one JSON document")
    return command


def _add_settings(command: ArgumentParser) -> None:
    command.add_argument("--config", metavar="FILE", help="settings in YAML")
    command.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="one setting; may repeat")


def _add_dataset(command: ArgumentParser) -> ArgumentParser:
    command.add_argument("dataset", metavar="DATASET")
    command.add_argument("--version", type=int, metavar="N", help="default: the newest")
    return command


def _add_dataset_commands(commands: Any) -> None:
    curate = _command(commands, "curate", datasets.curate, json=True)
    curate.add_argument("sources", nargs="*", metavar="SOURCE", help="a file, folder, glob or fsspec URL")
    curate.add_argument("--out", required=True, metavar="DATASET", help="a folder or fsspec URL")
    _add_settings(curate)
    curate.add_argument(
        "--preset", metavar="NAME", action="append", default=[], help="webli, datacomp-basic or unsafe; may repeat"
    )
    curate.add_argument("--dry-run", action="store_true", help="try a small part; estimate yield, time and disk")
    curate.add_argument("--embed", action="store_true", help="cache the reference's embeddings and score each pair")
    curate.add_argument("--ocr", action="store_true", help="read the text in each image")
    curate.add_argument(
        "--exclude", metavar="EVAL_SOURCE", action="append", default=[], help="keep this source's images out"
    )
    curate.add_argument("--runner", default="local", metavar="NAME", help="a Beam runner (default: local)")
    curate.add_argument("--workers", type=int, metavar="N", help="default: one for each core")
    curate.add_argument(
        "--beam-option", metavar="NAME=VALUE", action="append", default=[], help="an option for that runner"
    )
    _add_dataset(_command(commands, "report", datasets.report, json=True))
    explain = _add_dataset(_command(commands, "explain", datasets.explain, json=True))
    explain.add_argument("name", metavar="KEY_OR_ORIGIN", help="a URL, path, FILE#ROW, your id, a key or a SHA-256")
    review = _add_dataset(_command(commands, "review", datasets.review, json=True))
    review.add_argument("decision", nargs="*", metavar="A B same|different", help="two images, named as for explain")
    review.add_argument("--by", metavar="NAME", help="who decides (default: your login name)")
    _add_dataset(_command(commands, "verify", datasets.verify))
    _add_dataset(_command(commands, "shards", datasets.shards))


def _add_model(command: ArgumentParser) -> ArgumentParser:
    command.add_argument("model", metavar="MODEL", help="a run, a model folder or a Hugging Face name")
    command.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    command.add_argument("--precision", choices=["auto", "float32", "bfloat16", "int8"], default="auto")
    return command


def _add_templates(command: ArgumentParser) -> None:
    command.add_argument("--template", action="append", help="a prompt with {} for the label; several are averaged")


def _add_model_commands(commands: Any) -> None:
    train = _command(commands, "train", models.train)
    train.add_argument("dataset", metavar="DATASET")
    train.add_argument("--out", required=True, metavar="RUN", help="a folder or fsspec URL")
    train.add_argument("--recipe", metavar="NAME", help="tiny (the default) or acid-finetune")
    _add_settings(train)
    train.add_argument("--address", metavar="RAY_ADDRESS", help="join this Ray cluster; default: start one here")

    evaluations = commands.add_parser("eval", help="Measure a model.").add_subparsers(required=True, metavar="KIND")
    retrieval = _add_model(_command(evaluations, "retrieval", models.retrieval, json=True))
    retrieval.add_argument("source", metavar="SOURCE", help="images with captions")
    zeroshot = _add_model(_command(evaluations, "zeroshot", models.zeroshot, json=True))
    zeroshot.add_argument("folder", metavar="CLASS_FOLDERS", help="a folder with one sub-folder for each class")
    _add_templates(zeroshot)

    classify = _add_model(_command(commands, "classify", models.classify, json=True))
    classify.add_argument("image", metavar="IMAGE")
    classify.add_argument("labels", nargs="+", metavar="LABEL")
    _add_templates(classify)

    demo = _command(commands, "demo", models.demo)
    demo.add_argument("folder", nargs="?", default="pairloom-demo", metavar="DIR", help="default: pairloom-demo")

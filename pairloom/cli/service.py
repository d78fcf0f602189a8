"""The commands that run and administer the service."""

from argparse import ArgumentParser, Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command, add_group


def add_commands(commands: Any) -> None:
    command = _add_state(add_command(commands, "serve", serve))
    command.set_defaults(parsers=commands.choices)
    command.add_argument("--port", type=int, default=8470, metavar="N", help="default: 8470; 0 takes a free one")
    command.add_argument("--host", default="127.0.0.1", metavar="ADDRESS", help="default: this machine only")
    command.add_argument("--slots", type=int, default=2, metavar="N", help="jobs at once (default: 2)")
    for name, metavar, meaning in (
        ("--root", "LOCATION", "a folder or URL that jobs may use; may repeat (default: data in the home)"),
        ("--model", "NAME", "a Hugging Face model that jobs may name; may repeat"),
        ("--set", "fetch.KEY=VALUE", "a fetch setting for every curation; may repeat"),
        ("--curate-option", "NAME=VALUE", "an option for every `curate`, such as runner=dask; may repeat"),
        ("--train-option", "NAME=VALUE", "an option for every `train`, such as address=HOST:6379; may repeat"),
    ):
        command.add_argument(name, metavar=metavar, action="append", default=[], help=meaning)
    command.add_argument("--private-webhooks", action="store_true", help="let webhooks call private addresses")

    actions = add_group(commands, "token", "Make or end a token for the service.", "ACTION")
    command = _add_state(add_command(actions, "add", add_token))
    command.add_argument("name", metavar="NAME", help="shown in the audit log and on reviews")
    about = "a viewer reads, a reviewer also decides pairs, and an admin does everything"
    command.add_argument("--role", required=True, choices=["viewer", "reviewer", "admin"], help=about)
    command = _add_state(add_command(actions, "revoke", revoke_token))
    command.add_argument("name", metavar="NAME", help="as the Access page lists it")


def serve(arguments: Namespace) -> None:
    """Run the service: jobs, schedules, reports and review, as an HTTP API and as pages."""
    from pairloom.curation.core.config import parse_assignments

    pairloom.serve(
        arguments.root,
        models=arguments.model,
        settings=parse_assignments(arguments.set),
        curate_options=_passed_on(arguments.parsers["curate"], ["--out=dataset"], arguments.curate_option),
        train_options=_passed_on(arguments.parsers["train"], ["dataset", "--out=run"], arguments.train_option),
        **{
            name: getattr(arguments, name) for name in ("home", "database", "host", "port", "slots", "private_webhooks")
        },
    )


def add_token(arguments: Namespace) -> None:
    """Print a new token. It cannot be shown again."""
    print(pairloom.add_token(arguments.name, arguments.role, home=arguments.home, database=arguments.database))


def revoke_token(arguments: Namespace) -> None:
    """End a token, and the sign-ins made with it."""
    pairloom.revoke_token(arguments.name, home=arguments.home, database=arguments.database)


def _add_state(command: ArgumentParser) -> ArgumentParser:
    about = "the service's own files (default: $PAIRLOOM_HOME, else ~/.pairloom)"
    command.add_argument("--home", metavar="DIR", help=about)
    about = "a PostgreSQL URL (default: $PAIRLOOM_DATABASE, else SQLite in the home)"
    command.add_argument("--database", metavar="URL", help=about)
    return command


def _passed_on(parser: ArgumentParser, required: list[str], options: list[str]) -> list[str]:
    """Tried on the parser now, so that a mistake does not wait for the first job."""
    words = [f"--{option.removeprefix('--')}" for option in options]
    parser.parse_args([*required, *words])
    return words

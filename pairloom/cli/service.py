"""The commands that run and administer the service."""

import getpass
import os
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from pairloom.cli.options import add_command
from pairloom.curation.errors import UsageError

if TYPE_CHECKING:
    from pairloom.service.state.database import Database

_DATABASE = "PAIRLOOM_DATABASE"


def add_commands(commands: Any) -> None:
    command = _add_state(add_command(commands, "serve", serve))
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

    tokens = commands.add_parser("token", help="Manage the service's tokens.")
    actions = tokens.add_subparsers(required=True, metavar="ACTION")
    command = _add_state(add_command(actions, "add", add_token))
    command.add_argument("name", metavar="NAME", help="shown in the audit log and on reviews")
    command.add_argument("--role", required=True, choices=["viewer", "reviewer", "admin"])
    _add_state(add_command(actions, "revoke", revoke_token)).add_argument("name", metavar="NAME")


def serve(arguments: Namespace) -> None:
    """Run the service: jobs, schedules, reports and review, as an HTTP API and as pages."""
    from pairloom.curation.config import parse_assignments, resolve
    from pairloom.curation.settings import CurateSettings
    from pairloom.service import server
    from pairloom.service.policy import Policy
    from pairloom.service.state.home import Home

    fetch = resolve(CurateSettings, parse_assignments(arguments.set)).model_dump(mode="json", exclude_unset=True)
    if others := fetch.keys() - {"fetch"}:
        raise UsageError(f"serve --set takes only fetch settings; give {min(others)} settings with each job")
    if arguments.slots < 1:
        raise UsageError(f"--slots {arguments.slots}: use 1 or more")
    home = Home(arguments.home)
    policy = Policy(
        roots=server.checked_roots(home, arguments.root),
        models=arguments.model,
        fetch={f"fetch.{name}": value for name, value in fetch.get("fetch", {}).items()},
        curate_options=_passed_on(["curate", "--out=dataset"], arguments.curate_option),
        train_options=_passed_on(["train", "dataset", "--out=run"], arguments.train_option),
        slots=arguments.slots,
        private_webhooks=arguments.private_webhooks,
    )
    server.serve(home, _database_url(arguments), policy, arguments.host, arguments.port)


def add_token(arguments: Namespace) -> None:
    """Print a new token. It cannot be shown again."""
    from pairloom.service import tokens

    with _database(arguments).writing() as session:
        secret = tokens.add_token(session, arguments.name, arguments.role, _user())
    print(secret)


def revoke_token(arguments: Namespace) -> None:
    """End a token, and the sign-ins made with it."""
    from pairloom.service import tokens

    with _database(arguments).writing() as session:
        tokens.revoke_token(session, arguments.name, _user())


def _add_state(command: ArgumentParser) -> ArgumentParser:
    home = os.environ.get("PAIRLOOM_HOME") or "~/.pairloom"
    command.add_argument("--home", default=home, metavar="DIR", help="default: $PAIRLOOM_HOME, else ~/.pairloom")
    command.add_argument("--database", metavar="URL", help=f"default: ${_DATABASE}, else SQLite in the home")
    return command


def _passed_on(command: list[str], options: list[str]) -> tuple[str, ...]:
    """Tried on the parser now, so that a mistake does not wait for the first job."""
    from pairloom.cli.arguments import parser

    words = tuple(f"--{option.removeprefix('--')}" for option in options)
    parser().parse_args([*command, *words])
    return words


def _database_url(arguments: Namespace) -> str | None:
    # Taken out, so that jobs do not inherit its password.
    from_environment = os.environ.pop(_DATABASE, None)
    return arguments.database or from_environment


def _database(arguments: Namespace) -> "Database":
    from pairloom.service.state.database import Database
    from pairloom.service.state.home import Home

    if not os.path.isdir(os.path.expanduser(arguments.home)):
        raise UsageError(f"{arguments.home} is no service's home; give the --home that `pairloom serve` has")
    return Database(Home(arguments.home), _database_url(arguments))


def _user() -> str:
    try:
        return f"{getpass.getuser()} (command line)"
    except (KeyError, OSError):
        return "command line"

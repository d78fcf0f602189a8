"""Adds and revokes tokens directly in the database, so it works whether or not the service is up."""

import getpass

from pydantic import ValidationError

from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.locations import Location
from pairloom.service import tokens
from pairloom.service.state.database import Database
from pairloom.service.state.home import HomeFolder, database_url, home_folder


def add_token(name: str, role: str, *, home: Location | None = None, database: str | None = None) -> str:
    """Returns a new token, which cannot be shown again."""
    try:
        new = tokens.NewToken.model_validate({"name": name, "role": role})
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"the token's {problem['loc'][0]}: {problem['msg']}") from None
    with _database(home, database).writing() as session:
        return tokens.add_token(session, new.name, new.role, _user())


def revoke_token(name: str, *, home: Location | None = None, database: str | None = None) -> None:
    """Ends a token, and the sign-ins made with it."""
    with _database(home, database).writing() as session:
        tokens.revoke_token(session, name, _user())


def _database(home: Location | None, url: str | None) -> Database:
    # Opening any other folder would create a new home there, with tokens that no service knows.
    if not ((folder := home_folder(home)) / "id").is_file():
        raise UsageError(f"no service has run in {folder}; give the --home that `pairloom serve` has")
    return Database(HomeFolder(folder), database_url(url))


def _user() -> str:
    try:
        return f"{getpass.getuser()} (command line)"
    except (KeyError, OSError):
        return "command line"

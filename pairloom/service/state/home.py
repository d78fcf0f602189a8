"""The service's own folder: its secrets, its jobs' logs and, by default, its database."""

import fcntl
import os
import secrets
from pathlib import Path
from typing import IO

from pairloom.curation.core.presence import is_present

DATABASE_VARIABLE = "PAIRLOOM_DATABASE"


def home_folder(given: str | os.PathLike[str] | None) -> Path:
    return Path(given or os.environ.get("PAIRLOOM_HOME") or "~/.pairloom").expanduser().resolve()


def database_url(given: str | None) -> str | None:
    return given or os.environ.get(DATABASE_VARIABLE)


class HomeFolder:
    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self.folder = home_folder(folder)
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.token_file = self.folder / "token"
        self.jobs = self.folder / "jobs"
        self.default_root = self.folder / "data"

    def secret(self, name: str) -> str:
        """The random text in the named file, which is created on first use."""
        path = self.folder / name
        if not is_present(path):
            write_private(path, secrets.token_urlsafe(32))
        return path.read_text().strip()

    def sqlite_url(self) -> str:
        path = self.folder / "service.db"
        path.touch(0o600)
        return f"sqlite:///{path}"


def write_private(path: Path, text: str) -> None:
    """Writes the file atomically, and lets only this user read it."""
    aside = path.with_name(f".{path.name}.{os.getpid()}")
    with open(os.open(aside, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    aside.replace(path)


def try_lock(path: Path) -> IO[str] | None:
    """The lock lasts until every process that has this open file has closed it or died."""
    file = path.open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file

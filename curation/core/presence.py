"""Whether a local file is there."""

import os


def is_present(path: str | os.PathLike[str]) -> bool:
    """`Path.exists` also answers no for a disk that fails, or a folder that may not be read."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True

"""Files and folders that lie among data without being data."""

import posixpath
import re

# What operating systems, file servers, editors and batch jobs keep for themselves. Most of it is simply hidden.
# Other marks are no proof: `@anna` and `#sunset` are how downloads from social networks are sorted.
_KEPT_BY_SYSTEMS = (
    r"\.(?!\.?(?:/|$))[^/]*|~\$[^/]*|__macosx|__pycache__|node_modules|thumbs\.db|desktop\.ini|lost\+found|found\.\d{3}"
    r"|[$@#~_]+(?:recycle|trash|snapshot|recently-snapshot)[\w.-]*|recycler|@(?:eadir|tmp|sharebin|transcode|__\w+)"
    r"|system volume information|network trash folder|temporary items|[^/]+\.lrdata|_vti_\w+|captureone"
    r"|_temporary|_success|_(?:started|committed)_\w+|_(?:common_|spark_)?metadata|_delta_log|[^/]*_\$folder\$"
)
_CLUTTER = re.compile(rf"(?:^|/)((?:{_KEPT_BY_SYSTEMS})(?:/|$))", re.IGNORECASE)
# Hadoop's rule, which Spark, Hive and Arrow follow. It does not hold for images: `_unsorted` has real ones.
_JOB_FOLDER = re.compile(r"(^|/)_[^/=]*/")
_LEFTOVER = re.compile(r"(\.(bak|old|orig|tmp|temp|part|partial|crdownload|inprogress|_copying_)|~)$", re.IGNORECASE)
_NOTE = re.compile(
    r"(^|/)((readme|licen[cs]e|notice|credits|requirements)(\.\w+|[^/]*\.txt)?|\w+_stats\.json)$", re.IGNORECASE
)
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,9}")


def is_clutter(relative_path: str) -> bool:
    return bool(_CLUTTER.search(relative_path))


def is_in_job_folder(relative_path: str) -> bool:
    return bool(_JOB_FOLDER.search(relative_path))


def is_leftover(name: str) -> bool:
    """A backup, or a download or copy that was not finished."""
    return bool(_LEFTOVER.search(name))


def is_note(relative_path: str) -> bool:
    """What comes with a set of images without describing any of them."""
    return bool(_NOTE.search(relative_path))


def sort_of(relative_path: str) -> str:
    """The name under which an unused file is counted: that of the system's folder that holds it, or its suffix."""
    if found := _CLUTTER.search(relative_path):
        return found[1] if found[1].endswith("/") else "hidden or system files"
    suffix = posixpath.splitext(relative_path)[1].lower()
    return suffix if _SUFFIX.fullmatch(suffix) else "no suffix"

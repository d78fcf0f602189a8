"""Recognises EXIF data and positions on the earth among a user's columns, at any depth."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from PIL import ExifTags

_WORD_GAP = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
# 34853 is the number of EXIF's GPS block.
_EXIF_NAME = re.compile(r"(?:^| )(?:exif|(?:xmp|iptc|maker ?notes?|34853)(?: |$))")
_POSITION_NAME = re.compile(
    r"(?:^| )(?:gps|geo ?(?:data|tag|loc|hash|point|pos|coord))|latitude|longitude"
    r"|(?:^| )(?:lat|lon|lng|lat ?(?:lng|long?)|(?:lng|lon) ?lat|geo)(?: e7| deg| dd)?$"
)
# These mean something else in most tables, so the other names or the value decide.
_BESIDE_POSITION = frozenset({"long", "alt", "altitude"})
_PLACE_NAME = re.compile(r"location|coord|geometry")
_DEGREES = re.compile(r"\d{1,3}\.\d{3,}")
_POSITION = re.compile(
    r"\D{0,40}(?:\d{1,3}\.\d{3,}\D{1,8}\d{1,3}\.\d{3,}(?:\D{1,4}[\d.]+)?\D{0,24}|(?:\d+ ?(?:°|deg)[\d\W]+[NSEW]\W*){2})"
)
# A car has a `Make` and a `Model` too. Tags are removed one by one only where one of these shows a camera's record.
_CAMERA_TAGS = "DateTimeOriginal|DateTimeDigitized|ExposureTime|ISOSpeedRatings|BodySerialNumber|CameraOwnerName"
_CAMERA_TAG = re.compile(rf"{_CAMERA_TAGS}|ExifVersion|ExifToolVersion|GPSLatitude|GPSInfo")
_TAGS = frozenset({*ExifTags.TAGS.values(), "SerialNumber", "InternalSerialNumber", "OwnerName", "CreateDate"})
# As Python, XML or exiftool print a position.
_PRINTED_POSITION = re.compile(
    r"""gps ?(?:latitude|position|info)\W{1,40}\d|['"]lat(?:itude)?['"] ?[:=]\W{0,4}\d""", re.I
)

# For Arrow, ignoring case: matches every JSON text that holds such data, and few others.
CAMERA_DATA_HINT = (
    r"(?:exif|xmp|iptc|maker.?note|34853|gps|geo|latitude|longitude|location|coord"
    rf'|{_CAMERA_TAGS})[^"]*":|(?:lat|lon|lng|long)(?:.?(?:e7|deg|dd))?[\W_]*":'
    r"""|gps ?(?:latitude|position|info)|['"]lat(?:itude)?\\*['"]"""
)


def without_camera_data(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Looks at one object's own fields."""
    positions = {name for name, value in fields.items() if _is_position(name, value)}
    from_camera = any(_CAMERA_TAG.fullmatch(_tag(name)) for name in fields)
    return {
        name: value
        for name, value in fields.items()
        if name not in positions
        and not _EXIF_NAME.search(words_of(name))
        and not (from_camera and _tag(name) in _TAGS)
        and not (positions and words_of(name) in _BESIDE_POSITION and isinstance(value, int | float))
        and not (positions and words_of(name) == "long" and _DEGREES.search(str(value)))
    }


def prints_position(text: str) -> bool:
    return bool(_PRINTED_POSITION.search(text))


@lru_cache(maxsize=4096)
def words_of(name: str) -> str:
    return _WORD_GAP.sub(" ", name).strip().lower()


def _tag(name: str) -> str:
    """Tools put a group before it: `Image Make`, `IFD0:Make`."""
    return name.rpartition(" ")[2].rpartition(":")[2]


def _is_position(name: str, value: Any) -> bool:
    words = words_of(name)
    if _POSITION_NAME.search(words):
        # `gps: yes` is a feature of a watch, and `lat` may be a Latin name.
        return not isinstance(value, bool) and (not isinstance(value, str) or any(map(str.isdigit, value)))
    if not _PLACE_NAME.search(words) or isinstance(value, dict) or not _POSITION.fullmatch(text := str(value)):
        return False
    # A point inside the picture has both numbers under 1.
    degrees = list(map(float, _DEGREES.findall(text)[:2]))
    return "°" in text or not degrees or 1 < max(degrees) <= 180

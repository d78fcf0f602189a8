"""What a column's name says: that it holds images or texts, in which language, and how likely it is the right one."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from pairloom.curation.text.language import language_code, language_named


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# In order of preference, and spelled as `folded` leaves them.
URL_NAMES = ("imageurl", "imgurl", "photourl", "photoimageurl", "cocourl", "imagelink")
ANY_URL_NAMES = ("url", "urls", "link", "src")
IMAGE_NAMES = (
    *("image", "img", "jpg", "png", "webp", "imagebytes", "imagepath", "imgpath", "imagefile", "imagename"),
    *("filepath", "filename", "path", "file", "photo"),
)
MAIN_TEXT_NAMES = ("captions", "text", "caption")
_ALT_NAMES = (*MAIN_TEXT_NAMES, "texts", "alttext", "alt")
_TEXT_NAMES = (*_ALT_NAMES, "txt", "sentences", "sentence", "description", "title", "prompt", "label")
_RARER_TEXT_NAMES = (
    *("beschreibung", "descripcion", "descrizione", "descricao", "omschrijving", "opis", "описание", "描述"),
    *("titel", "titre", "titulo", "titolo", "tytul", "название", "标题", "bodyhtml", "desc", "name"),
)
LANG_NAMES = ("lang", "language")
ID_NAMES = ("id", "uid", "imageid", "sampleid", "key")

IMAGE_WORDS = _set("image images img imgs photo photos picture pictures pic pics jpg jpeg")
_URL_WORDS = _set("url urls link links src href")
_FILE_WORDS = _set("path paths file files filename filenames name names bytes uri location list")
# They say which of a row's images a column holds. Any other word may mean a mask, a thumbnail or a seller's logo.
_FIRST_WORDS = _set("main primary base featured front product item")
_FURTHER_WORDS = _set("additional other extra more alternate secondary gallery back side variant")
_TEXT_PREFIXES = IMAGE_WORDS | _set("product item short long")
# An image that goes with another one, and does not show what the other's text says.
ANNOTATION_WORDS = _set(
    "mask masks seg segm segmentation depth disparity normal normals edge edges canny pose alpha matte trimap gt "
    "label labels annotation annotations conditioning control heatmap thumb thumbs thumbnail thumbnails"
)

_CODES = _set(
    "af ar bg bn ca cs cy da de el en es et eu fa fi fr gl gu he hi hu hy it ja ka kk km kn ko lt lv mk mr nb ne nl "
    "pl pt ro ru sk sl sq sr sv sw ta te th tl tr uk ur uz vi zh ara ces deu eng fra fre ger hin ita jpn kor nld pol "
    "por rus spa swe tur zho"
)
# `caption_id` and `text_no` are seldom Indonesian and Norwegian. These count only beside `caption_en` or the like.
_DOUBTFUL_CODES = _set("am be ga hr id is lo ml mn ms mt my no pa si so")
_SPELLINGS = {"cn": "zh", "jp": "ja", "kr": "ko", "cz": "cs", "dk": "da", "ua": "uk", "deutsch": "de", "englisch": "en"}
_SPELLINGS |= {"francais": "fr", "espanol": "es", "italiano": "it", "portugues": "pt", "nederlands": "nl"}
_WORD = re.compile(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[^\W\dA-Z_]+|[A-Z]|\d+")
_MAX_NAME_LENGTH = 200


class ImageName(NamedTuple):
    is_further: bool
    number: int
    is_url: bool


class TextName(NamedTuple):
    stem: tuple[str, ...]
    """Its words without the language and the number."""
    lang: str | None
    number: int | None


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def words_of(name: str) -> list[str]:
    """`mainImageURL2` is main, image, url and 2. Accents go."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name[:_MAX_NAME_LENGTH]))
    return [word.casefold() for word in _WORD.findall(plain)]


@lru_cache(maxsize=4096)
def image_name(name: str) -> ImageName | None:
    """For `Image Src`, `images`, `additional_image_link` or `photo_2`."""
    words = words_of(name)
    letters = {word for word in words if not word.isdecimal()}
    if not letters & IMAGE_WORDS or letters - IMAGE_WORDS - _URL_WORDS - _FILE_WORDS - _FIRST_WORDS - _FURTHER_WORDS:
        return None
    number = next((int(word) for word in words if word.isdecimal()), -1)
    # In `image_256` the number is a size.
    return ImageName(bool(letters & _FURTHER_WORDS), number, bool(letters & _URL_WORDS)) if number < 32 else None


def text_names(names: Sequence[str]) -> dict[str, TextName]:
    sure = {name: text_name(name) for name in names}
    translated = {parts.stem for parts in sure.values() if parts.lang}
    doubtful = {name: parts for name in names if translated and (parts := text_name(name, True)).stem in translated}
    return sure | doubtful


@lru_cache(maxsize=4096)
def text_name(name: str, with_doubtful_codes: bool = False) -> TextName:
    """`title_de`, `de_title`, `Title (German)` and `title-de-AT` are all the German `title`."""
    words = words_of(name)
    number = int(words.pop()) if words and words[-1].isdecimal() else None
    for tag, stem in (
        (words[-2:], words[:-2]),
        (words[-1:], words[:-1]),
        (words[:2], words[2:]),
        (words[:1], words[1:]),
    ):
        has_region = len(tag) == 2 and (len(tag[1]) == 2 or tag[1] in ("hans", "hant", "latn", "cyrl"))
        if (len(tag) == 1 or has_region) and (lang := _language(tag[0], with_doubtful_codes)):
            return TextName(tuple(stem), lang, number)
    return TextName(tuple(words), None, number)


def text_rank(parts: TextName) -> int | None:
    """Lower is better. None if it is not a name for texts."""
    known, stem = _TEXT_NAMES + _RARER_TEXT_NAMES, "".join(parts.stem)
    if parts.number is not None and stem not in _ALT_NAMES:
        return None
    if stem in known:
        return known.index(stem) + len(known) * (stem in _RARER_TEXT_NAMES)
    rest = "".join(parts.stem[1:])
    if rest not in known or parts.stem[0] not in _TEXT_PREFIXES or rest == "label":
        return None
    if rest == "name":
        return None if parts.stem[0] in IMAGE_WORDS else 2 * len(known) - 1
    return known.index(rest) + len(known) * (rest not in _ALT_NAMES)


def _language(word: str, with_doubtful_codes: bool) -> str | None:
    if word in _CODES or (with_doubtful_codes and word in _DOUBTFUL_CODES):
        return language_code(word)
    return _SPELLINGS.get(word) or (language_named(word) if len(word) > 3 else None)

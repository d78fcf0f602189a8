"""Image-text retrieval within each language."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError, RowFailure, UsageError
from pairloom.curation.core.locations import Location
from pairloom.curation.dataset.reader import as_source
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.sources import reading
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.text.cleaning import clean
from pairloom.curation.text.settings import TextSettings
from pairloom.trainer.evaluation.caption_files import caption_file
from pairloom.trainer.evaluation.features import embed_images, embed_texts, load_encoder
from pairloom.trainer.evaluation.identity import checksums
from pairloom.trainer.evaluation.recall import ranking
from pairloom.trainer.runs.scores import chance_key

KS = (1, 5, 10)
# Language identification errs now and then, and a "language" of three captions would score 100%.
_LEAST_DETECTED_SHARE = 0.02


class _Query(NamedTuple):
    image: int
    text: str
    lang: str
    lang_was_given: bool


def evaluate_retrieval(
    model: Location,
    source: Location,
    *,
    split: str = "test",
    images: Location | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, dict[str, float]]:
    """For each language, recall and mean average precision among the images that have a caption in it.

    `split` chooses within a Karpathy file. `images` is the folder of its images, or of XM3600's.
    """
    return Retrieval(source, split, images).by_language(load_encoder(model, device, precision))


class Retrieval:
    def __init__(self, source: Location, split: str = "test", images: Location | None = None) -> None:
        locations = reading.locate([as_source(source)])
        self._listed = caption_file(locations[0], split, images) if len(locations) == 1 else None
        if not self._listed and (images or split != "test"):
            raise UsageError("--split and --images go with a Karpathy or XM3600 file, and this source is neither")
        self._splits = [] if self._listed else [each for at in locations for each in reading.plan(at, SourceSettings())]
        # A list of URLs, or a source without captions, is refused before any model is loaded or trained.
        next(_distinct_images(self._records(), []))

    def identity(self) -> str:
        """The order of the rows plays no part."""
        queries: list[_Query] = []
        images = checksums(_distinct_images(self._records(), queries))
        pairs = zip(queries, _languages(queries), strict=True)
        return digest(sorted((images[query.image], query.text, lang) for query, lang in pairs if images[query.image]))

    def by_language(self, encoder: Encoder) -> dict[str, dict[str, float]]:
        return self._scored(encoder)[0]

    def _scored(self, encoder: Encoder) -> tuple[dict[str, dict[str, float]], dict[str, float]]:
        """Each language's result, and the size of the whole set."""
        queries: list[_Query] = []
        total = len(self._listed.paths) if self._listed else sum(split.rows for split in self._splits)
        images, read = embed_images(encoder, _distinct_images(self._records(), queries), total)
        rows = {number: row for row, number in enumerate(read.tolist())}
        queries = [query for query in queries if query.image in rows]
        owners, langs = np.array([rows[query.image] for query in queries]), np.array(_languages(queries))
        vectors, languages = embed_texts(encoder, [query.text for query in queries]), {}
        for lang in sorted(set(langs.tolist())):
            own = np.flatnonzero(langs == lang)
            languages[lang] = retrieval_scores(images, vectors[own], [queries[at].text for at in own], owners[own])
        return languages, {"images": len(images), "texts": sum(scores["texts"] for scores in languages.values())}

    def scores(self, encoder: Encoder) -> dict[str, float]:
        """The mean over the languages, and if there are several, each one's after a slash."""
        languages, sizes = self._scored(encoder)
        names = list(next(iter(languages.values())))
        means = {name: float(np.mean([scores[name] for scores in languages.values()])) for name in names} | sizes
        each = {f"{name}/{lang}": scores[name] for name in names for lang, scores in languages.items()}
        return means | each if len(languages) > 1 else means

    def _records(self) -> Iterator[Record]:
        if self._listed:
            return self._listed.records()
        return (record for split in self._splits for record in reading.read(split, SourceSettings()))


def _distinct_images(records: Iterator[Record], queries: list[_Query]) -> Iterator[bytes | RowFailure]:
    """Yields each captioned image once, however many rows name it, and adds its captions to `queries`."""
    numbers: dict[bytes | str, int] = {}
    settings = TextSettings()
    for record in records:
        if record.url:
            raise PairloomError("evaluation does not fetch URLs: curate this source first, then name the dataset")
        if not (captions := [caption for caption in record.captions if caption.text.strip()]):
            continue
        identity = hashlib.sha256(record.image).digest() if record.image is not None else record.source
        if identity not in numbers:
            numbers[identity] = len(numbers)
            yield record.failure or record.image or b""
        # A benchmark's captions are scored as they are written; cleaning only tells their language.
        queries += [
            _Query(numbers[identity], caption.text, clean(caption, record.page_lang, settings).lang, bool(caption.lang))
            for caption in captions
        ]
    if not numbers:
        raise PairloomError("retrieval needs images with captions, and this source has none")


def _languages(queries: list[_Query]) -> list[str]:
    detected = Counter(query.lang for query in queries if not query.lang_was_given)
    usual = max(detected, key=lambda lang: (lang != "und", detected[lang]), default="und")
    rare = {lang for lang, count in detected.items() if count < _LEAST_DETECTED_SHARE * detected.total()} | {"und"}
    return [usual if query.lang in rare and not query.lang_was_given else query.lang for query in queries]


def retrieval_scores(
    images: np.ndarray, vectors: np.ndarray, texts: Sequence[str], owners: np.ndarray
) -> dict[str, float]:
    """Both ways, with the sizes and the chance levels. `owners` has the row of each text's image.

    Equal texts are one text, and every image that has it is a right answer.
    """
    numbers: dict[str, int] = {}
    of_text = np.array([numbers.setdefault(_wording(text), len(numbers)) for text in texts])
    gallery, of_image = np.unique(owners, return_inverse=True)
    images, vectors = images[gallery], vectors[np.unique(of_text, return_index=True)[1]]
    ways = {
        "image_to_text": ranking(images, vectors, of_image, of_text),
        "text_to_image": ranking(vectors, images, of_text, of_image),
    }
    scores, chance = {}, {}
    for way, ranked in ways.items():
        for k, recall in zip(KS, ranked.recalls(KS), strict=True):
            scores[f"{way}_r{k}"], chance[chance_key(f"{way}_r{k}")] = recall, ranked.chance_recall(k)
        name = f"{way.partition('_to_')[2]}_map"
        scores[name], chance[chance_key(name)] = ranked.mean_average_precision(), ranked.chance_precision()
    return scores | {"images": len(images), "texts": len(vectors)} | chance


def _wording(text: str) -> str:
    return " ".join(text.lower().split())

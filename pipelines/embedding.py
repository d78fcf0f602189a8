"""Embeds each sample and its texts with the reference, and scores its pairs."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import pyarrow as pa

from pairloom.curation.dataset.embeddings import cosine, embedding_cache
from pairloom.curation.dataset.manifest import Reference
from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.filters.rules import is_live
from pairloom.curation.models.locating import model_folder
from pairloom.curation.settings import EmbedSettings
from pairloom.curation.tables import run_starts, with_columns
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.job import Home, Job

if TYPE_CHECKING:
    from pairloom.curation.models.encoder import Encoder

# A crash loses at most one chunk on each worker.
_IMAGE_CHUNK = 128
_TEXT_CHUNK = 512


def embed(engine: Engine, job: Job, homes: Sequence[Home], reference: Reference) -> list[Home]:
    # The largest go first, so that the workers finish together.
    ordered = sorted(homes, key=lambda home: -home.images)
    total = sum(home.images for home in homes)
    scored = engine.run("Embedding", ordered, partial(_embed_home, job, reference), total=total, unit="images")
    return sorted(Home(*home) for home in scored)


@cache
def reference_encoder(reference: Reference, settings: EmbedSettings) -> "Encoder":
    """Loaded once in each worker, and only if something is left to embed."""
    from pairloom.curation.models.devices import Device
    from pairloom.curation.models.encoder import Encoder
    from pairloom.curation.models.released import load_released

    model = load_released(model_folder(reference.model, reference.revision))
    return Encoder(model, Device(settings.device), settings.precision)


def _embed_home(job: Job, reference: Reference, home: Home) -> Home:
    settings = job.settings.embed
    pairs = job.store.read_table(home.table)
    live = pairs.filter(is_live(pairs))
    survivors = live.take(run_starts(live["sample"]))
    rows = {key: row for row, key in enumerate(survivors["sample"].to_pylist())}
    chosen = _texts_to_embed(live, settings.texts_per_language)
    images, texts = (embedding_cache(job.store, reference, home.name, kind) for kind in ("image", "text"))

    image_chunks = list(images.missing(list(rows), _IMAGE_CHUNK))
    text_chunks = list(texts.missing(list(chosen.values()), _TEXT_CHUNK))
    share = home.images // max(1, len(image_chunks) + len(text_chunks))
    for keys in image_chunks:
        jpegs = read_jpegs(job.store, survivors.take([rows[key] for key in keys]))
        images.add(keys, reference_encoder(reference, settings).jpegs(jpegs))
        advance(share)
    for words in text_chunks:
        texts.add(words, reference_encoder(reference, settings).texts(words))
        advance(share)
    advance(home.images - share * (len(image_chunks) + len(text_chunks)))

    scores = {slot: cosine(images[slot[0]], texts[text]) for slot, text in chosen.items()}
    slots = zip(pairs["sample"].to_pylist(), pairs["text_index"].to_pylist(), strict=True)
    return home._replace(table=job.stage_table("pairs", with_columns(pairs, score=list(map(scores.get, slots)))))


def _texts_to_embed(pairs: pa.Table, per_language: int | None) -> dict[tuple[str, int], str]:
    """Each sample's first distinct texts in each language, by (sample, text_index)."""
    chosen: dict[tuple[str, int], str] = {}
    seen, counts = set(), Counter[tuple[str, str]]()
    columns = (pairs[name].to_pylist() for name in ("sample", "text_index", "text", "lang"))
    for sample, number, text, lang in zip(*columns, strict=True):
        if number is not None and (sample, number) not in seen:
            seen.add((sample, number))
            counts[sample, lang] += 1
            if per_language is None or counts[sample, lang] <= per_language:
                chosen[sample, number] = text
    return chosen

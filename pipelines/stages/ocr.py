"""Reads the text in images that were stored without `--ocr`. Those that arrive with it are read before they shrink."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import look_up, with_columns
from pairloom.curation.dataset.garbage import READINGS
from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.dataset.pairs import cleaned_reading
from pairloom.curation.dataset.privacy import without_private_data
from pairloom.curation.models.serving.client import outputs_of
from pairloom.curation.models.text_reader import TextReader, text_in
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.detours import Size, rewriting
from pairloom.pipelines.stages.model_tasks import Chunks, Unseen, model_stage
from pairloom.pipelines.stages.published import PublishedParts
from pairloom.pipelines.stages.segments import Segment, live_samples

# Raise it when the same image gives another text.
_VERSION = 1
_COLUMNS = ["sample", "key", "verdict", "ocr", "pack", "offset", "length"]


def reading_text(engine: Engine, job: JobContext, size: Size, published: PublishedParts | None) -> list[Stage]:
    """`published` is a version whose samples have all been read."""
    return [
        model_stage(engine, "Reading text", size, partial(_unseen, job, published), partial(_read, job)),
        rewriting(job, "Adding read text", size, partial(_with_readings, job, published)),
    ]


def _folder(segment: str) -> str:
    return f"{READINGS}/{_VERSION}/{segment}"


def _cached(job: JobContext, segment: str) -> dict[str, str]:
    tables = map(job.store.read_table, job.store.names(_folder(segment)))
    return {row["name"]: row["ocr"] for table in tables for row in table.to_pylist()}


def _from_originals(pairs: pa.Table) -> pa.Table:
    """A pair's `ocr` is null if its image was never read, and empty if it has no text."""
    return pairs.filter(pc.field("ocr").is_valid() & (pc.field("key") == pc.field("sample")))


def _unread(pairs: pa.Table) -> set[str]:
    return set(live_samples(pairs)["sample"].to_pylist()) - set(_from_originals(pairs)["sample"].to_pylist())


def _unseen(job: JobContext, published: PublishedParts | None, segment: Segment) -> Unseen | None:
    pairs = job.store.read_table(segment.table, _COLUMNS)
    if (keys := _unread(pairs)) and (keys := keys - _cached(job, segment.name).keys()) and published:
        keys -= published.texts(segment.name).keys()
    return Unseen(live_samples(pairs), keys) if keys else None


def _read(job: JobContext, task: Chunks) -> None:
    for chunk in task.images:
        texts = []
        for _, found in outputs_of(TextReader(), "auto", ((None, [jpeg]) for jpeg in read_jpegs(job.store, chunk))):
            texts.append(text_in(found))
            advance(1)
        job.store.put_table(_folder(task.segment), pa.table({"name": chunk["sample"], "ocr": texts}))


def _with_readings(job: JobContext, published: PublishedParts | None, segment: Segment, pairs: pa.Table) -> pa.Table:
    """Also adds `ocr_shrunk`, which tells the report that a sample was read smaller than it came."""
    unread, settings = _unread(pairs), job.settings
    raw = {key: text for key, text in (_cached(job, segment.name) if unread else {}).items() if key in unread}
    was_read_here = pc.is_in(pairs["sample"], pa.array(raw, pa.string()))
    if published and unread - raw.keys():
        for key, texts in published.texts(segment.name).items():
            if key in unread:
                raw.setdefault(key, next((text["text"] for text in texts if text["kind"] == "ocr"), ""))
    read = without_private_data(pa.table({"ocr": pa.array(raw.values(), pa.string())}), settings.text)["ocr"]
    cleaned = [cleaned_reading(text, None, settings.text) for text in read.to_pylist()]
    known = _from_originals(pairs).select(["sample", "ocr", "ocr_lang"])
    columns = [list(raw), [text for text, _ in cleaned], [lang for _, lang in cleaned]]
    found = look_up(pairs["sample"], pa.concat_tables([known, pa.table(columns, known.schema)]), "sample")
    is_unread, limit = pairs["ocr"].is_null(), settings.image.short_side
    has_shrunk = pc.and_(pc.greater(pc.min_element_wise(pairs["width"], pairs["height"]), limit), bool(limit))
    return with_columns(
        pairs,
        **{name: pc.if_else(is_unread, found[name], pairs[name]) for name in ("ocr", "ocr_lang")},
        ocr_shrunk=pc.and_(was_read_here, has_shrunk).fill_null(False),
    )

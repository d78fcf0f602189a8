"""What a version's summary says besides its counts: what was guessed, left unused, carried over or found missing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pairloom.curation.dataset.manifest import Content, Manifest
from pairloom.curation.dataset.restored import NOT_REQUESTED
from pairloom.curation.report.text import counted
from pairloom.curation.sources.notes import Notes

_MAX_NAMED = 3


def notes_of(
    content: Content, previous: Manifest | None, vanished: Sequence[str], skipped: Notes | None = None
) -> dict[str, Any]:
    """Fields of the report."""
    read = Notes.summed([(skipped or Notes()).as_json(), *(source.notes for source in content.sources)])
    counts = {
        "samples_without_text": sum(part.sample_count - part.captioned_count for part in content.parts),
        "waiting_texts": sum(part.waiting_texts for part in content.parts),
    }
    unused = {topic: read.as_json().get(topic, {}) for topic in ("unused_files", "unused_columns")}
    lines = [*read.lines(), *_count_lines(**counts), *_history_lines(content, previous, vanished)]
    lines += _replaced_shards(content, previous)
    return counts | unused | {"vanished_sources": list(vanished), "notes": lines}


def _replaced_shards(content: Content, previous: Manifest | None) -> Iterator[str]:
    before, now = ({part.shard for part in at.parts if part.shard} if at else set() for at in (previous, content))
    if replaced := before - now:
        yield (
            f"This version replaces {counted(len(replaced), 'shard')}, which the older versions keep. "
            f"`pairloom gc DATASET --keep 1` frees up to {sum(shard.size for shard in replaced) / 1e6:,.1f} MB there."
        )


def ocr_notes(counts: dict[str, Any]) -> list[str]:
    """From a summary's counts."""
    if not (shrunk := counts.get("ocr_shrunk")):
        return []
    return [f"OCR read {counted(shrunk, 'image')} at the stored size, which loses small print (added before --ocr)."]


def _count_lines(samples_without_text: int, waiting_texts: int) -> Iterator[str]:
    if samples_without_text:
        yield f"Without a text: {counted(samples_without_text, 'sample')}."
    if waiting_texts:
        yield f"In the tables, not yet in the shards: {counted(waiting_texts, 'text')}. `pairloom compact` adds them."


def _history_lines(content: Content, previous: Manifest | None, vanished: Sequence[str]) -> Iterator[str]:
    splits = [split for source in content.sources for split in source.splits]
    if vanished:
        names = ", ".join(vanished[:_MAX_NAMED]) + f" and {len(vanished) - _MAX_NAMED:,} more" * (
            len(vanished) > _MAX_NAMED
        )
        yield (
            f"No longer there: {names}. The dataset keeps those rows until you "
            "give `curate` --move-source OLD NEW or --remove-source OLD; `pairloom sources` lists them."
        )
    carried = sum((Counter(split.carried) for split in splits), Counter[str]())
    del carried[NOT_REQUESTED]
    if carried:
        causes = ", ".join(f"{count:,} {reason}" for reason, count in carried.most_common(_MAX_NAMED))
        yield f"Unreadable now, and kept as first published: {counted(carried.total(), 'image')} ({causes})."
    if restored := sum(split.pairs for split in splits if split.restored):
        yield f"Restored from the ledger, since staging no longer has them: {counted(restored, 'pair')}."
    if previous and previous.reference and content.reference and previous.reference != content.reference:
        yield "Every sample was embedded again, because the reference, its precision or its preprocessing changed."

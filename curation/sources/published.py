"""A pairloom dataset as a source: the samples of its newest version, one split for each shard."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.dataset.reader import open_dataset
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.splitting import Piece, SourceFile
from pairloom.curation.text.captions import Caption

_BATCH_ROWS = 256


def plan(folder: SourceFile) -> Iterator[Piece]:
    parts = open_dataset(folder.url).manifest.parts
    return (Piece(part.sample_count, part.samples.path) for part in parts if part.samples)


def stamp(folder: SourceFile, address: str) -> Any:
    # The table is named after its content, which includes the name of its shard.
    return address


def read(folder: SourceFile, address: str) -> Iterator[Record]:
    store = Store(folder.url)
    try:
        for batch in store.read_table(address).to_batches(_BATCH_ROWS):
            jpegs = read_jpegs(store, pa.Table.from_batches([batch]))
            for sample, jpeg in zip(batch.to_pylist(), jpegs, strict=True):
                yield Record(
                    source=f"{folder.url}#{sample['sample']}",
                    origin=sample["origin"],
                    captions=[Caption(text["text"], text["lang"], text["kind"]) for text in sample["texts"]],
                    image=jpeg,
                    id=sample["id"],
                    extra=sample["extra"],
                )
    except (OSError, ValueError) as error:
        raise PairloomError(f"cannot read the dataset {folder.url}: {error}") from None

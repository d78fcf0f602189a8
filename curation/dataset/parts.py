"""A part's tables in memory: as a job first stores them, and as a takedown or `compact` stores them again."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.manifest import SHARD_FORMAT, Part
from pairloom.curation.dataset.paths import SourcePaths
from pairloom.curation.dataset.regions import regions_table
from pairloom.curation.dataset.schemas import LEDGER, REGION, SAMPLES, conformed
from pairloom.curation.dataset.shards import write_shard
from pairloom.curation.dataset.sharing import Shard, shared_shard

# `home` tells `compact` which shard a dropped pair belongs with.
_STORED_LEDGER = [*LEDGER.names, "home"]


class PartTables(NamedTuple):
    ledger: pa.Table
    samples: pa.Table
    """SAMPLES columns, with `pack`, `offset` and `length` saying where the pixels are now, and perhaps `regions`."""
    embeddings: pa.Table | None
    """Row for row with the samples."""

    @classmethod
    def read(cls, store: Store, part: Part) -> Self:
        # They are stored again under new checksums, which would hide any damage.
        for table in filter(None, (part.ledger, part.samples, part.embeddings, part.regions)):
            store.check(table)
        ledger = store.read_table(part.ledger.path)
        samples = store.read_table(part.samples.path) if part.samples else SAMPLES.empty_table()
        samples = samples.append_column("pack", samples["shard"])
        if part.regions:
            samples = samples.append_column("regions", _by_sample(store.read_table(part.regions.path), samples))
        return cls(ledger, samples, store.read_table(part.embeddings.path) if part.embeddings else None)

    @classmethod
    def joined(cls, pieces: Sequence["PartTables"]) -> Self:
        filled = [piece for piece in pieces if piece.samples] or pieces[:1]
        embeddings = [piece.embeddings for piece in filled if piece.embeddings]
        return cls(
            pa.concat_tables(piece.ledger for piece in pieces).sort_by("position"),
            pa.concat_tables(piece.samples for piece in filled),
            pa.concat_tables(embeddings) if embeddings else None,
        )

    def keeping(self, samples: pa.ChunkedArray) -> Self:
        """With only the samples in this mask. The ledger stays."""
        embeddings = self.embeddings.filter(samples) if self.embeddings else None
        return self._replace(samples=self.samples.filter(samples), embeddings=embeddings)

    def stored(self, store: Store, segments: Sequence[str], paths: SourcePaths, earlier: Part | None = None) -> Part:
        """Shares the tar of the `earlier` part if that is still true."""
        tables, samples, shard = {"ledger": self.ledger.select(_STORED_LEDGER)}, self.samples, None
        if samples:
            if self.embeddings:
                tables["embeddings"] = self.embeddings
            if "regions" in samples.column_names:
                tables["regions"] = regions_table(samples)
            shard = earlier and shared_shard(store, earlier, samples, tables.get("regions"))
            shard = shard or Shard(*write_shard(store, samples, paths))
            addressed = with_columns(samples, shard=pa.repeat(shard.tar.path, len(samples)), offset=shard.offsets)
            tables["samples"] = conformed(addressed, SAMPLES)
        texts = samples["texts"].combine_chunks()
        captioned = texts.value_parent_indices().filter(pc.not_equal(texts.flatten().field("kind"), "ocr"))
        return Part(
            segments=list(segments),
            pair_count=len(self.ledger),
            sample_count=len(samples),
            captioned_count=len(captioned.unique()),
            shard=shard and shard.tar,
            shard_format=SHARD_FORMAT,
            waiting_texts=shard.waiting_texts if shard else 0,
            **{name: store.put_table(f"tables/{name}", table) for name, table in tables.items()},
        )


def _by_sample(regions: pa.Table, samples: pa.Table) -> pa.ListArray:
    owners = pc.index_in(regions["sample"], samples["sample"].combine_chunks()).to_numpy()
    offsets = np.r_[0, np.bincount(owners, minlength=len(samples)).cumsum()]
    columns = [regions[field.name].combine_chunks().cast(field.type) for field in REGION]
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(columns, fields=list(REGION)))

"""A published image lies in its shard alone, and staging still leads to every image that it has met."""

import shutil
from collections import Counter
from itertools import count

import numpy as np
import pyarrow.compute as pc
import pytest
from PIL import ImageOps

import pairloom
from benchmarks.drawn_photos import drawn_photo
from pairloom.curation.core.store import Store
from pairloom.curation.core.uploads import Upload
from pairloom.curation.dataset import garbage
from pairloom.curation.dataset.verify import problems
from tests.drawing import encoded, jpeg, write_table
from tests.traces import row
from tests.upkeep import files_of, in_this_process, staged_images  # noqa: F401


def curate(sources, out, settings=None):
    dataset = pairloom.curate(sources, out, settings={"dedup.near": False} | (settings or {}), workers=1)
    assert problems(dataset) == []
    return dataset


def times_stored(out, images):
    contents = files_of(out).values()
    return Counter(sum(content.count(image) for content in contents) for image in images)


def ratio(dataset):
    return dataset.store.size() / sum(part.shard.size for part in dataset.manifest.parts if part.shard)


def test_the_folder_is_little_more_than_its_shards_and_a_looser_filter_needs_no_source(tmp_path):
    photos = [drawn_photo(seed, 320, 200 if seed < 1 else 240) for seed in range(50)]
    photos += [ImageOps.mirror(image) for image in photos[2:4]] + photos[5:8]
    source = write_table(tmp_path / "a.parquet", [row(str(n), encoded(image)) for n, image in enumerate(photos)])
    first = curate(source, out := tmp_path / "out", {"dedup.near": True})
    source.unlink()
    images = staged_images(out)
    assert (len(first), len(images)) == (50, 52) and 15_000 < np.mean(list(map(len, images))) < 35_000
    assert ratio(first) <= 1.25 and times_stored(out, images) == {1: 52}

    filtered = pairloom.curate([], out, settings={"filter.min_side": 210}, workers=1)
    old = sum(part.shard.size for part in first.manifest.parts)
    assert len(filtered) == 49 and f"frees up to {old / 1e6:.1f} MB" in " ".join(filtered.report()["notes"])
    before, planned = filtered.store.size(), pairloom.gc(out, keep=1, dry_run=True)
    assert pairloom.gc(out, keep=1) == planned | {"dry_run": False}
    assert planned["bytes"] == pytest.approx(before - filtered.store.size(), rel=0.01)
    assert ratio(filtered) <= 1.25 and times_stored(out, images) == {1: 52} and staged_images(out) == images

    loose = pairloom.curate([], out, settings={"filter.min_side": 32}, workers=1)
    pairloom.gc(out, keep=1)
    assert loose.ledger() == first.ledger() and times_stored(out, images) == {1: 52}


def table(path, seeds):
    """Every third image is small."""
    return write_table(path, [row(f"n{seed}", jpeg(seed, (96, 72) if seed % 3 else (48, 40))) for seed in seeds])


def test_a_source_that_is_read_again_or_repeats_images_adds_no_copy(tmp_path):
    curate(source := table(tmp_path / "a.parquet", range(6)), out := tmp_path / "out", {"filter.min_side": 50})
    source.touch()
    assert curate(source, out).version == 1 and times_stored(out, staged_images(out)) == {1: 6}
    curate(table(tmp_path / "b.parquet", [1, 2, 7]), out)
    assert times_stored(out, staged_images(out)) == {1: 7}


def test_retiring_touches_only_the_new_pack(tmp_path, monkeypatch):
    curate([table(tmp_path / f"{n}.parquet", range(3 * n, 3 * n + 3)) for n in range(4)], out := tmp_path / "out")
    written, commit = [], Upload.commit
    monkeypatch.setattr(Upload, "commit", lambda up, name, **more: (written.append(name), commit(up, name, **more))[1])
    curate(table(tmp_path / "new.parquet", [40, 41]), out)
    folders = Counter(name.rpartition("/")[0] for name in written)
    assert [folders[f"staging/{name}"] for name in ("packs", "retiring", "forwarding", "remainders")] == [1, 1, 1, 0]


def test_a_reader_follows_images_that_move_while_it_reads(tmp_path, monkeypatch):
    curate(table(tmp_path / "a.parquet", range(6)), out := tmp_path / "out")
    images, read_column = staged_images(out), Store.read_column
    curate([], out, {"filter.min_side": 50})

    def overtaken(*arguments):
        monkeypatch.undo()
        assert pairloom.gc(out, keep=1)["versions_removed"] == [1]
        return read_column(*arguments)

    monkeypatch.setattr(Store, "read_column", overtaken)
    assert staged_images(out) == images


def killed_at_each_change(monkeypatch, before, command):
    """Copies of the dataset in which the command died just before it wrote or deleted one of the files of pixels."""
    commit, remove = Upload.commit, Store._remove_file
    for moment in count():
        changes, out = count(), shutil.copytree(before, before.with_name(f"killed-{moment}"))

        def dying(real, moment=moment, changes=changes):
            def change(owner, name, **options):
                watched = any(folder in name for folder in (*garbage.PIXELS, "shards/", "versions/"))
                if watched and next(changes) >= moment:
                    raise pairloom.PairloomError("killed")
                return real(owner, name, **options)

            return change

        with monkeypatch.context() as patch:
            patch.setattr(Upload, "commit", dying(commit))
            patch.setattr(Store, "_remove_file", dying(remove))
            try:
                command(out)
                assert moment > 3
                return
            except pairloom.PairloomError as error:
                assert "killed" in str(error)
        yield out


def test_a_job_that_dies_while_it_retires_a_pack_loses_nothing(tmp_path, monkeypatch):
    curate(table(tmp_path / "a.parquet", range(1, 8)), before := tmp_path / "out", {"filter.min_side": 45})
    images = staged_images(before)

    def loosen(out):
        return curate([], out, {"filter.max_aspect": 1.25, "filter.min_side": 32})

    for out in killed_at_each_change(monkeypatch, before, loosen):
        assert staged_images(out) == images
        assert len(loosen(out)) == 2 and pairloom.gc(out, keep=1)
        assert staged_images(out) == images and times_stored(out, images) == {1: 7}


@pytest.mark.parametrize("name", ["gc", "takedown"])
def test_a_command_that_dies_while_it_deletes_shards_loses_nothing(tmp_path, monkeypatch, name):
    first = curate(table(tmp_path / "a.parquet", range(6)), before := tmp_path / "out")
    (removed,) = first.jpegs(first.samples().filter(pc.field("id") == "n3"))
    curate([], before, {"filter.min_side": 50})
    others = staged_images(before) - {removed}

    def command(out):
        return pairloom.gc(out, keep=1) if name == "gc" else pairloom.takedown(out, "n3", workers=1)

    for out in killed_at_each_change(monkeypatch, before, command):
        assert staged_images(out) >= others
        pairloom.gc(out, keep=1)
        assert staged_images(out) >= others and times_stored(out, others) == {1: 5}
        assert times_stored(out, [removed]) == {int(name == "gc"): 1}

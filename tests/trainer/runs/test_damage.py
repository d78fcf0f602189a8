"""Damage to a run or its dataset either heals exactly, or stops with the file's name."""

import errno
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import pairloom
from pairloom.curation.core.uploads import Upload
from pairloom.trainer.loop.local import train_locally
from tests.trainer.breaking import flip_bit, outcome, train_until_crash
from tests.trainer.small import small

SETTINGS = small(steps=9, checkpoint_every=3, selection={"filter_ratio": 0.5})
NEWEST = "checkpoints/000000006"


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def misspell_a_part(index):
    flip_bit(index, index.read_bytes().index(b"optimizer"))


@pytest.fixture(scope="module")
def unbroken(embedded, tmp_path_factory):
    return outcome(train_locally(embedded, str(tmp_path_factory.mktemp("unbroken")), SETTINGS))


@pytest.fixture(scope="module")
def crashed(embedded, tmp_path_factory):
    """Has the checkpoints of steps 3 and 6, and logs up to step 7."""
    return train_until_crash(embedded, tmp_path_factory.mktemp("crashed"), SETTINGS, 8)


@pytest.fixture
def out(crashed, tmp_path):
    return shutil.copytree(crashed.url, tmp_path / "run")


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("model.safetensors", flip_bit),
        ("optimizer.safetensors", cut),
        ("scoring-3.safetensors", Path.unlink),
        ("checkpoint.json", misspell_a_part),
        ("checkpoint.json", cut),
        ("checkpoint.json", Path.unlink),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(embedded, unbroken, out, capsys, name, damage):
    damage(out / NEWEST / name)
    assert outcome(train_locally(embedded, str(out), SETTINGS)) == unbroken
    assert re.search(f"step 6 cannot be used: {out / NEWEST / name} is (damaged|missing)", capsys.readouterr().err)


def test_without_a_sound_checkpoint_training_stops_and_removes_nothing(embedded, out):
    for file in out.glob("checkpoints/*/model.json"):
        flip_bit(file)
    before = set(out.glob("[cms]*/**/*"))
    with pytest.raises(pairloom.PairloomError, match=r"no checkpoint .*000000003/model\.json is damaged"):
        pairloom.train(embedded, out)
    assert set(out.glob("[cms]*/**/*")) == before


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("run.json", lambda run: pairloom.open_run(run.url).record),
        (f"{NEWEST}/checkpoint.json", lambda run: run.checkpoints._index_of(6)),
        ("metrics/000000001-0000.parquet", pairloom.Run.metrics),
        ("selections/000000001-0000.parquet", pairloom.Run.selections),
    ],
)
def test_no_flipped_bit_or_cut_changes_what_a_record_or_a_log_says(out, name, read):
    run, file = pairloom.open_run(out), out / name
    whole, expected, refused = file.read_bytes(), read(run), 0
    places = range(0, len(whole), len(whole) // 100)
    for at in places:
        for damage in (lambda: flip_bit(file, at), lambda: file.write_bytes(whole[:at])):  # noqa: B023
            file.write_bytes(whole)
            damage()
            try:
                assert read(run) == expected
            except pairloom.PairloomError as error:
                assert str(error).startswith(f"{file} is damaged")
                refused += 1
    assert refused > 1.8 * len(places)


@pytest.mark.parametrize("log", ["metrics", "selections", "mixture"])
def test_a_missing_log_is_named_until_its_steps_are_given_up(out, log):
    run, name = pairloom.open_run(out), "000000002-0000.parquet"
    (out / log / name).unlink()
    with pytest.raises(pairloom.PairloomError, match=f"{log}/{name} is missing; .* delete each {name}"):
        getattr(run, log)()
    for file in out.glob(f"*/{name}"):
        file.unlink()
    assert getattr(run, log)()["step"].unique().to_pylist() == [1, 3, 4, 5, 6, 7]


def test_a_damaged_log_after_the_checkpoint_is_written_again(embedded, unbroken, out):
    for file in out.glob("*/000000007-0000.parquet"):
        cut(file)
    assert outcome(train_locally(embedded, str(out), SETTINGS)) == unbroken


def test_other_programs_read_a_sealed_log(crashed):
    assert pq.read_table(f"{crashed.url}/mixture").to_pylist() == crashed.mixture().to_pylist()
    keys = pq.read_table(f"{crashed.url}/selections")["key"].to_pylist()
    assert [key.hex() for key in keys] == crashed.selections()["sample"].to_pylist()


def reverse_rows(file):
    pq.write_table(pq.read_table(file)[::-1], file)


def flip_a_bit_of_each_image(shard):
    # Among the compressed pixels, where a decoder would not notice.
    content = bytearray(shard.read_bytes())
    for start in (match.start() for match in re.finditer(b"\xff\xda", content)):
        content[start + 40] ^= 1
    shard.write_bytes(content)


@pytest.mark.parametrize(
    ("part", "damage"),
    [("shard", flip_a_bit_of_each_image), ("shard", cut), ("samples", flip_bit), ("embeddings", reverse_rows)],
)
def test_a_damaged_dataset_stops_training_until_it_is_mended(embedded, unbroken, tmp_path, part, damage):
    dataset, out = pairloom.open_dataset(shutil.copytree(embedded.url, tmp_path / "dataset")), str(tmp_path / "run")
    file = Path(dataset.store.path(getattr(dataset.manifest.parts[0], part).path))
    whole = file.read_bytes()
    damage(file)
    with pytest.raises((pairloom.PairloomError, OSError), match=f"{file} is (damaged|cut short)"):
        train_locally(dataset, out, SETTINGS)
    file.write_bytes(whole)
    assert outcome(train_locally(dataset, out, SETTINGS)) == unbroken


@pytest.mark.parametrize("last_write", ["selections/", "optimizer.safetensors", "checkpoint.json"])
def test_a_full_disk_leaves_the_earlier_checkpoints_and_no_part_of_a_new_one(
    embedded, unbroken, out, monkeypatch, last_write
):
    commit = Upload.commit

    def until_full(upload, name, **options):
        if last_write in name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return commit(upload, name, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Upload, "commit", until_full)
        train_locally(embedded, str(out), SETTINGS)
    assert sorted(int(folder.name) for folder in out.glob("checkpoints/*")) == [3, 6]
    assert outcome(train_locally(embedded, str(out), SETTINGS)) == unbroken

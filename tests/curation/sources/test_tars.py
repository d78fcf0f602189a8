import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pairloom.curation.core.errors import PairloomError
from tests.curation.sources.making import pairs_of, picture, records_of, splits_of, tar_of, write


def test_images_are_read_whatever_their_suffix(tmp_path):
    formats = {"0.jpeg": "JPEG", "1.JPG": "JPEG", "2.png": "PNG", "3.webp": "WEBP", "4.jpg": "PNG", "5.image": "PNG"}
    members = {}
    for seed, (name, format) in enumerate(formats.items()):
        members |= {name: picture(seed, format), f"{seed}.txt": name.encode()}
    path = write(tmp_path / "a.tar", tar_of(members))
    assert pairs_of(path) == [(members[name], name) for name in formats]
    assert (records_of(path)[0].source, records_of(path)[0].origin) == (f"{path}#0.jpeg", "0.jpeg")


@pytest.mark.parametrize("pack", [bytes, lambda content: gzip.compress(content, 1)])
def test_a_large_tar_in_any_order_is_split_without_loss(tmp_path, pack):
    rng = random.Random(0)
    members = [(f"./set/{n}.jpg", rng.randbytes(100_000)) for n in range(50)]
    expected = sorted((content, f"text {n}") for n, (_, content) in enumerate(members))
    members += [(f"./set/{n}.txt", f"text {n}".encode()) for n in range(50)]
    rng.shuffle(members)
    path = write(tmp_path / "a.tgz", pack(tar_of(dict(members))))
    assert len(splits_of(path)) > 1
    assert sorted(pairs_of(path)) == expected


def test_img2dataset_output_is_read_once_and_not_fetched_again(tmp_path):
    facts = {"caption": "a dog", "url": "http://a.test/a.jpg", "key": "000", "width": 48}
    members = {"000.jpg": picture(), "000.json": json.dumps(facts).encode(), "000.txt": b"a dog"}
    write(tmp_path / "00000.tar", tar_of(members))
    write(tmp_path / "00000_stats.json", '{"count": 1}')
    pq.write_table(pa.Table.from_pylist([facts]), tmp_path / "00000.parquet")
    assert pairs_of(tmp_path) == [(picture(), "a dog")]
    (record,) = records_of(tmp_path)
    assert (record.id, json.loads(record.extra)) == ("000", {"width": 48, "url": "http://a.test/a.jpg"})


def test_odd_members(tmp_path):
    members = {
        "set/cats/1.front.jpg": picture(1),
        "set/cats/1.txt": b"one",
        "set/cats/._1.front.jpg": b"\0",
        "set/dogs/2.jpg": picture(2),
        "set/3.jpg": bytes(5000),
        "set/4.jpg": picture(4),
        "set/4.json": b"{broken",
        "set/5.txt": b"alone",
        "set/README.txt": b"notes",
        "set/6.json": b'{"text": "lonely"}',
        "set/metadata.csv": b"file_name,text",
    }
    assert pairs_of(write(tmp_path / "a.tar", tar_of(members)), max_image_bytes=4000) == [
        (picture(1), "one"),
        (picture(2), "dogs"),
        ("too_large",),
        ("malformed_sidecar",),
        ("no_image", "alone"),
        ("no_image", "lonely"),
        ("packed_source",),
    ]


def test_joined_tars_are_read_past_the_first_end_marker_and_no_image_gets_anothers_text(tmp_path):
    images = [picture(n).ljust(50_000) for n in range(2)]
    first, second = (tar_of({"0.jpg": image, "0.txt": b"text %d" % n}) for n, image in enumerate(images))
    assert pairs_of(write(tmp_path / "a.tar", first + second)) == [(images[0], "text 0"), (images[1], "text 1")]
    uncaptioned = write(tmp_path / "b.tar", first + tar_of({"0.jpg": images[1]}))
    assert pairs_of(uncaptioned) == [(images[0],), (images[1],), ("no_image", "text 0")]


@pytest.mark.parametrize("length", [0, 100, 1000, 1536, 1600, 3072])
def test_a_tar_cut_anywhere_fails_the_job(tmp_path, length):
    content = tar_of({"0.jpg": bytes(1024), "1.jpg": bytes(1024)})
    with pytest.raises(PairloomError, match=r"a\.tar is cut short"):
        records_of(write(tmp_path / "a.tar", content[:length]))


def test_a_damaged_header_is_not_taken_for_the_end(tmp_path):
    content = bytearray(tar_of({"0.jpg": bytes(1024), "1.jpg": bytes(1024)}))
    content[1540] ^= 1
    with pytest.raises(PairloomError, match="damaged"):
        records_of(write(tmp_path / "a.tar", content))

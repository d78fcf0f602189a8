from random import Random

import pytest
from PIL import ImageOps

from benchmarks.drawn_photos import drawn_photo
from benchmarks.image_edits import EDITS
from pairloom.curation.dedup import groups
from pairloom.curation.dedup.groups import Image, Judge, Link, Standing, rank_of, resolve
from pairloom.curation.dedup.settings import DedupSettings
from pairloom.curation.dedup.verification import Comparison
from tests.curation.dedup.stored import stored


def resolved(pictures, standings=None):
    """{copy: survivor} by place in the list. Keys, which break ties, follow the list too."""
    jpegs, images = [stored(picture) for picture in pictures], []
    for n, picture in enumerate(pictures):
        key, pixels = f"{n:08x}", picture.width * picture.height
        rank = rank_of(standings[n] if standings else Standing.NEW, pixels, key)
        images.append(Image(key, "home", "pack", n, len(jpegs[n]), pixels, rank))
    judge = Judge(lambda wanted: [jpegs[image.offset] for image in wanted], DedupSettings())
    ordered = sorted(images, key=lambda image: image.rank)
    links = [judge.link(image, other) for other, image in zip(ordered, ordered[1:], strict=False)]  # noqa: RUF007
    found = resolve(judge, images, links, lambda _: None)
    return {link.image.offset: link.other.offset for link in found if link.comparison.verdict == "same"}


@pytest.mark.parametrize(
    "edit", ["recompress", "resize", "crop", "tilt", "grey", "blur", "watermark", "stamp", "border", "caption_bar"]
)
def test_the_original_survives_an_edited_copy(edit):
    for seed in range(4):
        photo = drawn_photo(seed, 400, 300)
        assert resolved([EDITS[edit](photo, Random(seed)), photo]) == {0: 1}, seed


def test_equal_copies_go_by_key():
    photo = drawn_photo(0)
    assert resolved([photo, ImageOps.mirror(photo)]) == resolved([ImageOps.mirror(photo), photo]) == {1: 0}


def test_a_published_sample_outlives_a_better_copy():
    photo = drawn_photo(0)
    assert resolved([photo, ImageOps.scale(photo, 0.5)], [Standing.NEW, Standing.SETTLED]) == {0: 1}


def test_a_panning_camera_makes_no_chain():
    panorama = drawn_photo(0, 1000, 300)
    frames = [panorama.crop((left, 0, left + 300, 300)) for left in range(0, 700, 70)]
    survivors = resolved(frames)
    assert len(survivors) >= 5
    assert not survivors.keys() & set(survivors.values())
    assert all(abs(copy - survivor) <= 2 for copy, survivor in survivors.items())


@pytest.mark.parametrize(("verdict", "merged"), [("same", 19_999), ("different", 0)])
def test_a_group_of_20000_costs_linear_work(monkeypatch, verdict, merged):
    calls, held, progress = [], [], []
    monkeypatch.setattr(groups, "compare", lambda *_: calls.append(1) or Comparison(verdict, "", shares=(1, 1)))
    images = [
        Image(f"{n:08x}", "home", "pack", n, 1, 100, rank_of(Standing.NEW, 100, f"{n:08x}")) for n in range(20_000)
    ]
    links = [Link(image, images[image.offset // 2], Comparison("same", "")) for image in images[2:]]
    judge = Judge(lambda wanted: held.append(len(wanted)) or [b"jpeg"] * len(wanted), DedupSettings())
    found = [link for link in resolve(judge, images, links, progress.append) if link.other == images[0]]
    assert len(found) == merged and progress.count(1) == len(images) - 1
    assert len(calls) <= (1 + groups.MAX_REGROUPINGS) * len(images)
    assert max(held) <= groups.PICTURES_IN_MEMORY + 1

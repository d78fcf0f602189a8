"""What the fingerprints of removed images recognise in a later crawl, without their pixels.

python -m benchmarks.takedown DATA
"""

import argparse
import io
from functools import cache
from itertools import chain, combinations, islice, starmap
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw, ImageFont

from benchmarks.image_edits import EDITS
from benchmarks.look_alikes import LOOK_ALIKES, Pair
from benchmarks.near_duplicates import as_jpeg, edited, held_out_photos
from pairloom.curation.dedup.picture import Picture
from pairloom.curation.dedup.style import Style
from pairloom.curation.images.prepare import prepare
from pairloom.curation.images.settings import ImageSettings
from pairloom.curation.takedown.fingerprints import Fingerprint

PHOTOS, COPIES_PER_EDIT, PAIRS_PER_LOOK_ALIKE = 1000, 50, 20
# The limits were tuned on lower seeds, every seventh product and the photographs that are not held out.
FIRST_SEED = 100
DRAWN_GRAPHICS = ("receipt", "text_page", "screenshot")


@cache
def seen(original: bytes) -> tuple[Picture, Fingerprint]:
    picture = Picture(prepare(original, ImageSettings()).jpeg)
    return picture, Fingerprint.of(picture)


@cache
def remembered(original: bytes) -> Fingerprint:
    return Fingerprint.of(seen(original)[0], with_views=True)


def distance(removed: bytes, later: bytes) -> int | None:
    return remembered(removed).distance(*seen(later))


def summary(distances: list[int | None]) -> str:
    """A copy could be erased unseen only if it were nearer than the nearest look-alike."""
    held = sorted(bits for bits in distances if bits is not None)
    spread = f"; nearest {held[0]} bits, median {held[len(held) // 2]}" if held else ""
    return f"{len(held)} of {len(distances):,} held ({len(held) / len(distances):.2f}){spread}"


def price_tag(random: Random, photo: Image.Image) -> Pair:
    """One photograph with a small tag, on which one digit differs."""
    photo, place = photo.resize((400, 400)), (random.randrange(40, 300), random.randrange(40, 340))

    def draw(price: int) -> Image.Image:
        image = photo.copy()
        ImageDraw.Draw(image).text(
            place, f"{price}.99", "black", ImageFont.load_default(18), stroke_width=3, stroke_fill="white"
        )
        return image

    first, second = map(draw, random.sample(range(1, 10), 2))
    return first, second


def graphics(data: Path, scene: Image.Image) -> list[bytes]:
    """Drawn receipts, pages and screenshots, and real product shots."""
    drawn = [LOOK_ALIKES[kind](Random(FIRST_SEED + n), scene)[0] for kind in DRAWN_GRAPHICS for n in range(10)]
    products = (Image.open(file).convert("RGB") for file in sorted(data.glob("products/s*/*"))[1::7])
    originals = map(as_jpeg, chain(drawn, products))
    return list(islice((image for image in originals if seen(image)[0].style is not Style.PHOTO), COPIES_PER_EDIT))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="as for benchmarks.near_duplicates")
    data = parser.parse_args().data
    photos = list(islice(held_out_photos(data).values(), PHOTOS))
    chosen = Random(0).sample(photos, COPIES_PER_EDIT)
    scenes = [Image.open(io.BytesIO(photo)).convert("RGB") for photo in chosen[:PAIRS_PER_LOOK_ALIKE]]
    for kind, originals in {"photographs": chosen, "graphics": graphics(data, scenes[0])}.items():
        for edit in EDITS:
            found = [distance(image, edited(image, edit, str(n))) for n, image in enumerate(originals)]
            print(f"{kind}, {edit}: {summary(found)}")
    for kind, draw in (LOOK_ALIKES | {"price_tag": price_tag}).items():
        found = [distance(*map(as_jpeg, draw(Random(FIRST_SEED + n), scene))) for n, scene in enumerate(scenes)]
        print(f"look-alike {kind}: {summary(found)}")
    print(f"different photographs: {summary(list(starmap(distance, combinations(photos, 2))))}")


if __name__ == "__main__":
    main()

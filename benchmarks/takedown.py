"""What the fingerprints of removed images recognise in a later crawl, without their pixels.

python -m benchmarks.takedown DATA
"""

import argparse
import io
from itertools import combinations, islice
from pathlib import Path
from random import Random

from PIL import Image

from benchmarks.image_edits import EDITS
from benchmarks.look_alikes import LOOK_ALIKES
from benchmarks.near_duplicates import as_jpeg, edited, held_out_photos
from pairloom.curation.dedup.picture import Picture
from pairloom.curation.images.prepare import prepare
from pairloom.curation.images.settings import ImageSettings
from pairloom.curation.takedown.fingerprints import Fingerprint

PHOTOS, COPIES_PER_EDIT, PAIRS_PER_LOOK_ALIKE = 1000, 50, 20


def fingerprint(original: bytes) -> Fingerprint:
    return Fingerprint.of(Picture(prepare(original, ImageSettings()).jpeg))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="as for benchmarks.near_duplicates")
    photos = dict(islice(held_out_photos(parser.parse_args().data).items(), PHOTOS))
    known = {name: fingerprint(photo) for name, photo in photos.items()}
    names = Random(0).sample(list(photos), COPIES_PER_EDIT)
    for edit in EDITS:
        found = sum(fingerprint(edited(photos[name], edit, name)).resembles(known[name]) for name in names)
        print(f"{edit}: {found / len(names):.2f} kept out")
    mistakes = [first.resembles(second) for first, second in combinations(known.values(), 2)]
    print(f"different photos: {sum(mistakes)} of {len(mistakes):,} pairs kept out")
    for kind, draw in LOOK_ALIKES.items():
        scenes = (Image.open(io.BytesIO(photos[name])).convert("RGB") for name in names[:PAIRS_PER_LOOK_ALIKE])
        pairs = [[fingerprint(as_jpeg(image)) for image in draw(Random(n), scene)] for n, scene in enumerate(scenes)]
        print(f"look-alike {kind}: {sum(first.resembles(second) for first, second in pairs) / len(pairs):.2f} kept out")


if __name__ == "__main__":
    main()

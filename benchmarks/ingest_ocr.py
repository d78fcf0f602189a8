"""How many of the words on scanned receipts OCR finds, and how often it sees text in photos of flowers.

python -m benchmarks.ingest_ocr DATA
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import simplejpeg

from pairloom.curation.images.ocr import read_text
from pairloom.curation.images.prepare import prepare
from pairloom.curation.images.settings import ImageSettings


def from_original(original: bytes) -> str:
    return prepare(original, ImageSettings(ocr=True)).ocr or ""


def from_stored(original: bytes) -> str:
    return read_text(simplejpeg.decode_jpeg(prepare(original, ImageSettings()).jpeg))


def read_all(paths: list[Path], read: Callable[[bytes], str] = from_original) -> tuple[list[str], float]:
    """The text of each image, and the CPU milliseconds for one."""
    start = time.process_time()
    texts = [read(path.read_bytes()) for path in paths]
    return texts, 1000 * (time.process_time() - start) / len(paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds receipts/NNN.jpg with NNN.txt, and photos/CLASS/*.jpg")
    data = parser.parse_args().data
    receipts, photos = sorted(data.glob("receipts/*.jpg")), sorted(data.glob("photos/*/*.jpg"))[::6]
    read_all(photos[:1])

    for name, read in (("receipts", from_original), ("receipts as stored", from_stored)):
        texts, milliseconds = read_all(receipts, read)
        found = total = 0
        for path, text in zip(receipts, texts, strict=True):
            words = Counter(path.with_suffix(".txt").read_text().upper().split())
            found += (words & Counter(text.upper().split())).total()
            total += words.total()
        print(f"{name}: {found} of {total} words ({found / total:.3f}), {milliseconds:.0f} CPU-ms each")
    texts, milliseconds = read_all(photos)
    print(f"photos: text in {sum(map(bool, texts))} of {len(photos)}, {milliseconds:.0f} CPU-ms each")
    print(*filter(None, texts), sep="\n")


if __name__ == "__main__":
    main()

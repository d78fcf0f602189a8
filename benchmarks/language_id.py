"""Accuracy and cost of caption cleaning with language ID, beside bare CLD2 and ftfy + CLD2.

    python -m benchmarks.language_id FOLDER

FOLDER holds Parquet files with a `captions` column of {text, lang}, such as Flickr8k in five languages.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import ftfy
import pyarrow.parquet as pq
import pycld2

from pairloom.curation.text.captions import Caption
from pairloom.curation.text.cleaning import clean
from pairloom.curation.text.settings import TextSettings

SETTINGS = TextSettings()


def cld2(text: str) -> str:
    return pycld2.detect(text, isPlainText=True, bestEffort=True)[2][0][1].split("-")[0]


METHODS: dict[str, Callable[[str], str]] = {
    "pairloom": lambda text: clean(Caption(text), None, SETTINGS).lang,
    "ftfy + CLD2": lambda text: cld2(ftfy.fix_text(text)),
    "CLD2 alone": cld2,
}


def labelled_captions(folder: Path) -> list[tuple[str, str]]:
    return [
        (caption["text"], caption["lang"])
        for path in sorted(folder.glob("*.parquet"))
        for captions in pq.read_table(path, columns=["captions"])["captions"].to_pylist()
        for caption in captions
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    captions = labelled_captions(parser.parse_args().folder)
    if not captions:
        parser.error("the folder has no Parquet file with captions")
    totals = Counter(lang for _, lang in captions)
    print(f"{len(captions):,} captions: {dict(totals)}")
    for name, method in METHODS.items():
        started = time.process_time()
        right = Counter(lang for text, lang in captions if method(text) == lang)
        microseconds = (time.process_time() - started) / len(captions) * 1e6
        by_language = "  ".join(f"{lang} {right[lang] / totals[lang]:.3f}" for lang in sorted(totals))
        print(f"{name:12} all {right.total() / len(captions):.3f}  {by_language}  {microseconds:.0f} CPU-µs each")


if __name__ == "__main__":
    main()

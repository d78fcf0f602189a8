"""Accuracy and cost of caption cleaning with language ID, beside bare CLD2 and ftfy + CLD2.

    python -m benchmarks.language_id FOLDER

FOLDER holds Parquet files with a `captions` column of {text, lang}, such as Flickr8k in five languages.
Each method is given one column at a time: all languages mixed, each language apart, and short product titles.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import ftfy
import pyarrow.parquet as pq
import pycld2

from benchmarks.product_titles import TITLES
from pairloom.curation.sources.guessing import hint_for
from pairloom.curation.text.captions import Caption
from pairloom.curation.text.cleaning import clean
from pairloom.curation.text.settings import TextSettings

SETTINGS = TextSettings()


def cld2(text: str) -> str:
    return pycld2.detect(text, isPlainText=True, bestEffort=True)[2][0][1].split("-")[0]


def pairloom(column: list[str]) -> list[str]:
    hint = hint_for([Caption(text) for text in column])
    return [clean(Caption(text, None, "caption", hint), None, SETTINGS).lang for text in column]


METHODS: dict[str, Callable[[list[str]], list[str]]] = {
    "pairloom": pairloom,
    "ftfy + CLD2": lambda column: [cld2(ftfy.fix_text(text)) for text in column],
    "CLD2 alone": lambda column: list(map(cld2, column)),
}


def labelled_captions(folder: Path) -> list[tuple[str, str]]:
    return [
        (caption["text"], caption["lang"])
        for path in sorted(folder.glob("*.parquet"))
        for captions in pq.read_table(path, columns=["captions"])["captions"].to_pylist()
        for caption in captions
    ]


def report(title: str, columns: list[list[tuple[str, str]]]) -> None:
    totals = Counter(lang for column in columns for _, lang in column)
    print(f"{title}: {totals.total():,} texts")
    for name, method in METHODS.items():
        started = time.process_time()
        right: Counter[str] = Counter()
        for column in columns:
            found = method([text for text, _ in column])
            right.update(lang for (_, lang), guess in zip(column, found, strict=True) if guess == lang)
        microseconds = (time.process_time() - started) / totals.total() * 1e6
        by_language = "  ".join(f"{lang} {right[lang] / totals[lang]:.3f}" for lang in sorted(totals))
        print(f"  {name:12} all {right.total() / totals.total():.3f}  {by_language}  {microseconds:.0f} CPU-µs each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    captions = labelled_captions(parser.parse_args().folder)
    if not captions:
        parser.error("the folder has no Parquet file with captions")
    languages = sorted({lang for _, lang in captions})
    report("Captions, mixed", [captions])
    report("Captions, apart", [[caption for caption in captions if caption[1] == lang] for lang in languages])
    report("Titles, apart", [[(title, lang) for title in titles] for lang, titles in TITLES.items()])


if __name__ == "__main__":
    main()

"""`eval zeroshot` or `eval retrieval` beside `clip_benchmark` on the same files and weights.

    python -m benchmarks.evaluation_peer PEER_PYTHON zeroshot CLASS_FOLDERS
    python -m benchmarks.evaluation_peer PEER_PYTHON retrieval PAIRS.parquet [--images 200]

PEER_PYTHON is an interpreter that has `clip_benchmark`. Both sides are whole commands, and start cold.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

import pairloom
from benchmarks.timing import timed
from pairloom.curation.models.devices import Device
from pairloom.curation.models.locating import DEFAULT_REFERENCE
from pairloom.trainer.evaluation.prompts import chosen_templates

CAPTIONS_EACH = 2
KS = ("1", "5", "10")


class Task(NamedTuple):
    ours: list[str | Path]
    theirs: list[str | Path]
    names: dict[str, str]
    """The peer's name for each of our scores."""


def zeroshot(classes: Path, folder: Path) -> Task:
    # The one kind of dataset that the peer reads from plain class folders.
    dataset = "imagenet1k-unverified"
    (folder / "val").symlink_to(classes.resolve())
    labels = sorted(path.name for path in classes.iterdir() if path.is_dir())
    templates = [template.replace("{}", "{c}") for template in chosen_templates(None, "en")]
    theirs: list[str | Path] = ["--dataset", dataset, "--task", "zeroshot_classification"]
    for option, values in (("classname", [label.replace("_", " ") for label in labels]), ("template", templates)):
        (folder / f"{option}.json").write_text(json.dumps({dataset: values}))
        theirs += [f"--custom_{option}_file", folder / f"{option}.json"]
    return Task([classes, "--language", "en"], theirs, {"top1": "acc1", "top5": "acc5"})


def retrieval(pairs: Path, folder: Path, count: int) -> Task:
    images, lines = [], ["image,caption"]
    for number, row in enumerate(pq.read_table(pairs).slice(0, count).to_pylist()):
        (folder / (name := f"{number}.jpg")).write_bytes(row["image"])
        texts = [caption["text"] for caption in row["captions"] if caption["lang"] == "en"][:CAPTIONS_EACH]
        images.append({"filename": name, "split": "test", "sentences": [{"raw": text} for text in texts]})
        lines += [f"{name},{text}" for text in texts]
    (folder / "karpathy.json").write_text(json.dumps({"images": images}))
    (folder / "captions.txt").write_text("\n".join(lines))
    theirs = ["--dataset", "flickr8k", "--annotation_file", str(folder / "captions.txt"), "--recall_k", *KS]
    ways = {"image_to_text": "text", "text_to_image": "image"}
    names = {f"{way}_r{k}": f"{sought}_retrieval_recall@{k}" for way, sought in ways.items() for k in KS}
    return Task([folder / "karpathy.json"], [*theirs], names)


def peer_command(python: str, exported: str | Path, folder: Path, task: Task) -> list[str | Path]:
    model = ["--model", f"local-dir:{exported}", "--pretrained", ""]
    places = ["--dataset_root", folder, "--output", folder / "peer.json"]
    # Its default is bfloat16, which is far slower than float32 on a CPU without instructions for it.
    precision = [] if Device("cpu").gains_from_bfloat16 else ["--no_amp"]
    return [python, "-m", "clip_benchmark.cli", "eval", *model, *places, *precision, *task.theirs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("kind", choices=["zeroshot", "retrieval"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--model", default=DEFAULT_REFERENCE)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder, data, kind = Path(scratch), arguments.data, arguments.kind
        task = zeroshot(data, folder) if kind == "zeroshot" else retrieval(data, folder, arguments.images)
        exported = pairloom.export(arguments.model, folder / "model", format="open_clip")
        peer = peer_command(arguments.python, exported, folder, task)
        ours = [sys.executable, "-m", "pairloom", "eval", kind, arguments.model, *task.ours, "--json"]
        seconds, scores = {}, {}
        for side, command in {"pairloom": ours, "int8": [*ours, "--precision", "int8"], "peer": peer}.items():
            with (output := folder / f"{side}.out").open("w") as out:
                seconds[side] = timed(partial(subprocess.run, command, stdout=out, check=True))
            scores[side] = json.loads((folder / "peer.json" if side == "peer" else output).read_bytes())
    theirs = scores.pop("peer")["metrics"]
    print("clip_benchmark", seconds["peer"], {name: round(theirs[its], 4) for name, its in task.names.items()})
    for side, found in scores.items():
        gap = max(abs(found.get("en", found)[name] - theirs[its]) for name, its in task.names.items())
        speed = seconds["peer"]["wall"] / seconds[side]["wall"]
        print(side, seconds[side], f"{speed:.2f}x as fast; scores within {100 * gap:.2f} points")


if __name__ == "__main__":
    main()

"""Training speed beside `open_clip_train`: the same model, shards, batch, crops and AdamW, under `uniform`.

    python -m benchmarks.training DATA WORK [--model tiny|b16] [--batch N] [--steps N] [--only NAME...]

DATA holds photos/CLASS/*.jpg and coco/. WORK keeps the dataset that is made of them, in which no image is met twice,
so that our cache of decoded images is of no use. Both sides see every patch and every token.

Each contender runs in a process of its own. It is timed from update to update, after the first, so neither start-up
nor compilation counts. CPU seconds include the processes and threads that load the data.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import pairloom
from benchmarks.ingest_web import make_photos
from pairloom.curation.core.config import resolve
from pairloom.curation.core.store import Store
from pairloom.trainer.config.settings import TrainSettings

WARM_UP = 1
MODELS = {"tiny": ({}, 128, 35), "b16": ({"model.start_from": "google/siglip2-base-patch16-224"}, 64, 3)}
PEER_FLAGS = {
    "open_clip float32": ["--precision=fp32"],
    "open_clip": ["--precision=amp_bf16"],
    "open_clip compiled blocks": ["--precision=amp_bf16", "--torchcompile", "--torchcompile-strategy=blocks"],
    "open_clip compiled": ["--precision=amp_bf16", "--torchcompile"],
}
# As open_clip_train does by default, whatever the recipe: nearly whole images, no other augmentation, no selection.
SAME_WORK = {
    "augment.crop": 0.9,
    "augment.flip": False,
    "augment.tone": 0,
    "augment.drop_patches": 0,
    "augment.drop_tokens": 0,
    "selection.policy": "uniform",
    "optimizer.learning_rate": 1e-5,
    "device": "cpu",
}
OUR_SETTINGS = {"pairloom float32": {"precision": "float32"}, "pairloom": {}, "pairloom compiled": {"compile": True}}


def photo_dataset(data: Path, folder: Path, count: int) -> pairloom.Dataset:
    """Distinct photos, stored as the defaults store them, each with one of COCO's captions."""
    if not (out := folder / "dataset").exists():
        make_photos(data, folder / "photos", count, large=False)
        texts = [row["caption"] for row in json.loads((data / "coco/captions.json").read_bytes())["annotations"]]
        rows = [{"image": f"photos/{n}.jpg", "text": f"{texts[n % len(texts)]} {n}"} for n in range(count)]
        pq.write_table(pa.Table.from_pylist(rows), folder / "pairs.parquet")
        pairloom.curate(folder / "pairs.parquet", out, settings={"dedup.near": False})
    return pairloom.open_dataset(out)


def settings_for(arguments: argparse.Namespace, changes: dict[str, object]) -> TrainSettings:
    endless = {"batch_size": arguments.batch, "steps": 10_000, "checkpoint_every": 10_000}
    return resolve(TrainSettings, MODELS[arguments.model][0], SAME_WORK, endless, changes)


def write_peer_model(settings: TrainSettings, dataset: pairloom.Dataset, folder: Path) -> None:
    from pairloom.curation.models.siglip import Siglip
    from pairloom.trainer.export.formats import open_clip_files
    from pairloom.trainer.export.writing import write_files
    from pairloom.trainer.model.initialization import initial_weights

    spec, weights = initial_weights(settings, dataset)
    write_files(Store(folder), open_clip_files(Siglip(spec.architecture, spec.preprocessor, weights)))


def peer_options(dataset: pairloom.Dataset, model: Path, batch: int, pairs: int) -> list[str]:
    data = ["--train-data", "::".join(dataset.shards), "--dataset-type=webdataset", "--dataset-resampled"]
    sizes = [f"--train-num-samples={pairs}", f"--batch-size={batch}", "--workers=1", "--epochs=1"]
    update = ["--siglip", "--lr=1e-5", "--grad-clip-norm=1", "--opt-kwargs", "fused=True", "--device=cpu"]
    return [*data, *sizes, *update, f"--model=local-dir:{model}", f"--logs={tempfile.mkdtemp(dir=model)}"]


def contend(arguments: argparse.Namespace, dataset: pairloom.Dataset) -> None:
    """Trains until enough updates have been timed, and leaves the times in the folder."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    process, marks, folder = psutil.Process(), [], Path(arguments.folder)

    def mark(*_: object) -> None:
        # One update may pass through the `step` of an optimizer and of its base class.
        if marks and time.perf_counter() - marks[-1][0] < 0.002:
            return
        loaders = process.children(recursive=True)
        cpu = time.process_time() + sum(sum(loader.cpu_times()[:2]) for loader in loaders)
        marks.append((time.perf_counter(), cpu))
        if len(marks) == WARM_UP + arguments.steps:
            wall, cpu = (
                (end - start) / arguments.steps for start, end in zip(marks[WARM_UP - 1], marks[-1], strict=True)
            )
            (folder / "times.json").write_text(json.dumps({"seconds": round(wall, 4), "cpu_seconds": round(cpu, 4)}))
            for loader in loaders:
                loader.kill()
            os._exit(0)

    register_optimizer_step_post_hook(mark)
    if arguments.contender in OUR_SETTINGS:
        from pairloom.trainer.loop.local import train_locally

        train_locally(dataset, tempfile.mkdtemp(dir=folder), settings_for(arguments, OUR_SETTINGS[arguments.contender]))
    else:
        from open_clip_train.main import main as open_clip_main

        options = peer_options(dataset, folder, arguments.batch, 1_000_000)
        open_clip_main([*options, *PEER_FLAGS[arguments.contender]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", choices=MODELS, default="tiny")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--only", nargs="+", choices=[*OUR_SETTINGS, *PEER_FLAGS], default=[*OUR_SETTINGS, *PEER_FLAGS])
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.batch = arguments.batch or MODELS[arguments.model][1]
    arguments.steps = arguments.steps or MODELS[arguments.model][2]
    # The feed reads a few steps ahead, and those must not come from the cache either.
    count = arguments.batch * (WARM_UP + arguments.steps + settings_for(arguments, {}).selection.ahead)
    dataset = photo_dataset(arguments.data, arguments.work / str(count), count)
    if arguments.contender:
        contend(arguments, dataset)
        return
    with tempfile.TemporaryDirectory() as folder:
        write_peer_model(settings_for(arguments, {}), dataset, Path(folder))
        for name in arguments.only:
            command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--contender", name, "--folder", folder]
            subprocess.run(command, check=True, stdout=sys.stderr)
            print(f"{name}: {Path(folder, 'times.json').read_text()} for each step", flush=True)


if __name__ == "__main__":
    main()

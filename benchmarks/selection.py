"""Selection beside its baselines, each at the settings that suited it best on other seeds.

    python -m benchmarks.selection noisy WORK --flickr FLICKR8K
    python -m benchmarks.selection clean WORK --flickr FLICKR8K
    python -m benchmarks.selection scenes WORK

Datasets and finished runs are kept in WORK. Each run has one core, on which scoring and training take turns.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

import pairloom
from benchmarks import selection_data as data
from pairloom.curation.core.config import resolve
from pairloom.curation.core.store import Store
from pairloom.trainer.config.recipes import recipe_settings
from pairloom.trainer.config.settings import AugmentSettings, TrainSettings
from pairloom.trainer.loop.local import train_locally
from pairloom.trainer.reports.ablation.trials import Trials

RATE, POLICY, RATIO = "optimizer.learning_rate", "selection.policy", "selection.filter_ratio"
UNIFORM = {POLICY: "uniform"}
PAPER = {"selection": {"screen": False, "hold_languages": False, "filter_ratio": 0.5, "gain": 10, "chunks": 16}}
SCENES = {"batch_size": 64, "model.context_length": 12, "augment": AugmentSettings().model_dump()}
SCENE_REFERENCE = {
    "model": {"image_size": 32, "vision_depth": 3, "text_depth": 2},
    "augment": {"crop": 0.8, "flip": True},
    "steps": 4000,
    "seed": 100,
    RATE: 2e-3,
}
CONTENDERS: dict[str, dict[str, dict[str, Any]]] = {
    "noisy": {
        "uniform, at its best": UNIFORM | {"steps": 1000, RATE: 5e-4},
        "default, short": {"steps": 333, RATE: 5e-4},
        "static, short": {POLICY: "static", "steps": 333, RATE: 5e-4},
        "the paper's, short": PAPER | {"steps": 333, RATE: 5e-4},
        "default, long": {"steps": 3000, RATE: 6e-4},
    },
    "clean": {"uniform": UNIFORM | {"steps": 1500}, "default": {"steps": 1500}},
    "scenes": {
        "static": {POLICY: "static", "steps": 1000, RATIO: 0.68, RATE: 5e-4},
        "default": {"steps": 500, RATE: 5e-4},
        "easy_reference": {POLICY: "easy_reference", "steps": 1000, RATIO: 0.68, RATE: 1e-3},
        "uniform": UNIFORM | {"steps": 1000, RATE: 1e-3},
    },
}


def tiny(*layers: dict[str, Any]) -> TrainSettings:
    return resolve(TrainSettings, recipe_settings("tiny"), *layers)


def curated(folder: Path, source: Callable[[], Any], settings: dict[str, Any]) -> pairloom.Dataset:
    if (folder / "versions").exists():
        return pairloom.open_dataset(folder)
    return pairloom.curate(source(), folder, settings={"dedup.near": False} | settings)


def flickr_trials(case: str, work: Path, flickr: Path) -> Trials:
    def source() -> Path:
        return data.write_noisy_flickr(flickr, work / "noisy.parquet") if case == "noisy" else flickr / "train-*"

    dataset = curated(work / case, source, {"embed.enabled": True, "embed.texts_per_language": 1})
    return Trials(dataset, Store(work), str(flickr / "val.parquet"))


def scene_trials(work: Path) -> Trials:
    """The reference is a run of our own on a small, clean, balanced set."""
    if not (work / "scenes/versions").exists():
        clean = curated(work / "balanced", lambda: data.write_balanced_scenes(work / "balanced.parquet", 5000, 2), {})
        reference = train_locally(clean, str(work / "reference"), tiny(SCENES, SCENE_REFERENCE, UNIFORM))
        embedding = {"embed.enabled": True, "embed.model": reference.url}
        curated(work / "scenes", lambda: data.write_long_tailed_scenes(work / "scenes.parquet", 200_000), embedding)
    validation = data.write_one_scene_of_each_kind(work / "validation.parquet", 1)
    return Trials(pairloom.open_dataset(work / "scenes"), Store(work), str(validation))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CONTENDERS)
    parser.add_argument("work", type=Path)
    parser.add_argument("--flickr", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    (work := arguments.work.resolve()).mkdir(parents=True, exist_ok=True)
    if arguments.case == "scenes":
        trials, common, k = scene_trials(work), SCENES, 1
    else:
        trials, common, k = flickr_trials(arguments.case, work, arguments.flickr), {}, 10
    torch.set_num_threads(1)
    trials.warm_up(tiny(common))
    contenders = CONTENDERS[arguments.case]
    by_seed = [
        [trials.result(tiny(common, own, {"seed": seed})) for own in contenders.values()] for seed in arguments.seeds
    ]
    for name, results in zip(contenders, zip(*by_seed, strict=True), strict=True):
        scores, seconds = [100 * result.recalls[k] for result in results], [result.seconds for result in results]
        each = ", ".join(f"{score:.1f} in {took:.0f} s" for score, took in zip(scores, seconds, strict=True))
        print(f"{name:24}{results[0].examples:9,} pairs {fmean(seconds):6.1f} s  R@{k} {fmean(scores):5.2f}  ({each})")


if __name__ == "__main__":
    main()

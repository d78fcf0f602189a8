"""The four regimes against labels alone, and Shampoo against AdamW, over five folds of a folder of class folders.

    python -m benchmarks.distillation CLASS_FOLDERS RESULTS.jsonl [regimes|optimizers] [FOLD...]

Each finished run is a line of RESULTS, so a stopped benchmark goes on. One process feeds the learner directly.
"""

import io
import json
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import timm
import torch
from PIL import Image
from timm.models import save_for_hf
from torchvision.transforms import v2

from pairloom.curation.core.config import resolve
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.locating import model_folder
from pairloom.curation.models.siglip import Siglip
from pairloom.trainer.config.recipes import recipe_settings
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.distillation_views import TEACHER_PIXELS
from pairloom.trainer.loop.inputs import InputMaker
from pairloom.trainer.loop.learner import Learner
from pairloom.trainer.model.initialization import initial_weights
from pairloom.trainer.model.state import State
from pairloom.trainer.model.teacher_spec import class_prompts
from pairloom.trainer.model.teachers import ClassTeacher, class_teacher
from pairloom.trainer.optim.schedule import learning_rate

TEACHER, TEACHER_SIDE, TEACHER_VIEWS = "timm/mobilenetv3_small_100.lamb_in1k", 128, 8
FOLDS, SHORT, T_95 = 5, 300, 2.776
STUDENT = {
    "model": {"backbone": "test_resnet", "image_size": 32, "width": 32},
    "batch_size": 40,
    "device": "cpu",
    "distill.teacher_size": TEACHER_SIDE,
}
# The best of 0.001, 0.003 and 0.01 for each, by the training loss of the first fold.
RATES = {"adamw": 3e-3, "shampoo": 1e-2}
REGIMES = ("labels", "fixed", "independent", "consistent", "function_matching")
ARMS = {
    "regimes": [(regime, "adamw", steps) for regime in REGIMES for steps in (4 * SHORT, SHORT)],
    "optimizers": [
        ("function_matching", *arm) for arm in (("adamw", SHORT), ("shampoo", SHORT), ("shampoo", SHORT // 2))
    ],
}


class Photos(NamedTuple):
    names: list[str]
    jpegs: list[bytes]
    labels: np.ndarray
    folds: np.ndarray


def read_photos(folder: str) -> Photos:
    paths = sorted(Path(folder).glob("*/*.jpg"))
    names, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    folds = np.empty_like(labels)
    folds[np.lexsort([np.random.default_rng(0).random(len(labels)), labels])] = np.arange(len(labels)) % FOLDS
    return Photos(names.tolist(), [path.read_bytes() for path in paths], labels, folds)


class Teachers:
    """The pretrained network with a last layer fitted, for each fold, to crops of its training photos."""

    @torch.no_grad()
    def __init__(self, photos: Photos) -> None:
        folder = model_folder(TEACHER, needed=("config.json",))
        self._photos, self._model = photos, timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        self._model.reset_classifier(0)
        torch.manual_seed(0)
        config, whole = self._model.pretrained_cfg, v2.Resize((TEACHER_SIDE, TEACHER_SIDE))
        scaled = v2.Compose(
            [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(config["mean"], config["std"])]
        )
        images = [Image.open(io.BytesIO(jpeg)).convert("RGB") for jpeg in photos.jpegs]
        views = [whole, *[v2.RandomResizedCrop(TEACHER_SIDE, (0.2, 1))] * (TEACHER_VIEWS - 1)]
        self._features = torch.stack([self._model(torch.stack([scaled(v(image)) for v in views])) for image in images])

    def save(self, fold: int, folder: str) -> np.ndarray:
        """Returns its prediction for every photo."""
        torch.manual_seed(fold)
        self._model.reset_classifier(len(self._photos.names))
        head, training = self._model.get_classifier(), self._photos.folds != fold
        features = self._features[training].flatten(0, 1)
        labels = torch.from_numpy(self._photos.labels[training]).repeat_interleave(TEACHER_VIEWS)
        optimizer = torch.optim.LBFGS(head.parameters(), max_iter=60, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimizer.zero_grad()
            total = torch.nn.functional.cross_entropy(head(features), labels) + 0.01 * head.weight.square().sum()
            total.backward()
            return total

        optimizer.step(loss)
        save_for_hf(self._model, folder, {"label_names": self._photos.names}, safe_serialization=True)
        return head(self._features[:, 0]).argmax(1).numpy()


def remembering(teacher: ClassTeacher, known: dict[int, torch.Tensor]) -> ClassTeacher:
    """The fixed regime repeats its views, and a short run those of the long one."""

    def logits(pixels: torch.Tensor) -> torch.Tensor:
        keys = [zlib.crc32(view) << 32 | zlib.adler32(view[::8].copy()) for view in pixels.numpy()]
        if any(key not in known for key in keys):
            known.update(zip(keys, teacher(pixels), strict=True))
        return torch.stack([known[key] for key in keys])

    return logits


def batches(rows: np.ndarray, size: int, seed: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(seed)
    while True:
        yield from rng.permutation(rows)[: len(rows) // size * size].reshape(-1, size)


def trained(
    photos: Photos, fold: int, changes: dict[str, Any], labels_alone: bool, known: dict | None
) -> tuple[np.ndarray, float]:
    """The student's prediction for every photo, and its loss over the last steps. `known` remembers the teacher."""
    settings, device = (
        resolve(TrainSettings, recipe_settings("distill"), STUDENT, changes, {"seed": fold}),
        Device("cpu"),
    )
    no_texts: Any = SimpleNamespace(manifest=SimpleNamespace(parts=[]))
    state = State(*initial_weights(settings, no_texts))

    def teacher(*arguments: Any) -> ClassTeacher:
        if labels_alone:
            # At a temperature of 1, the divergence from a certain teacher is the cross-entropy.
            return lambda labels: 100 * torch.eye(len(photos.names))[labels]
        return class_teacher(*arguments) if known is None else remembering(class_teacher(*arguments), known)

    with patch("pairloom.trainer.objectives.distillation.class_teacher", teacher):
        learner, make_inputs = Learner(state, settings, device), InputMaker(settings, state.spec, 0)
    stream, losses = batches(np.flatnonzero(photos.folds != fold), settings.batch_size, fold), []
    for step, rows in zip(range(1, settings.steps + 1), stream, strict=False):
        pairs = pa.table({"sample": rows.astype(str), "text": [""] * len(rows)})
        inputs = make_inputs(step, pairs, [photos.jpegs[row] for row in rows])
        if labels_alone:
            inputs[TEACHER_PIXELS] = photos.labels[rows]
        losses.append(learner.update(inputs, learning_rate(step, settings.steps, settings.optimizer))["loss"])
    model = Siglip(state.spec.architecture, state.spec.preprocessor, learner.weights())
    encoder = Encoder(model, device, "float32")
    cosines = encoder.jpegs(photos.jpegs) @ encoder.texts(class_prompts(settings.distill)).T
    return cosines.argmax(1), float(np.mean(losses[-30:]))


def measure(photos: Photos, part: str, results: Path, folds: Iterable[int]) -> None:
    done, teachers = {(row["fold"], row["arm"]) for row in read_results(results, part)}, Teachers(photos)
    for fold in folds:
        # Timed runs pay for their teacher in full.
        known, tested = {} if part == "regimes" else None, photos.folds == fold
        with tempfile.TemporaryDirectory() as teacher:
            taught = teachers.save(fold, teacher)
            for regime, kind, steps in ARMS[part]:
                if (fold, arm := f"{regime} {kind} {steps}") in done:
                    continue
                changes: dict[str, Any] = {"steps": steps, "distill.teacher": teacher, "distill.regime": regime}
                changes["optimizer"] = {"kind": kind, "learning_rate": RATES[kind]}
                if regime == "labels":
                    changes |= {"distill.regime": "consistent", "distill.temperature": 1}
                started = time.process_time()
                predicted, loss = trained(photos, fold, changes, regime == "labels", known)
                scores = {
                    "accuracy": np.mean((predicted == photos.labels)[tested]),
                    "agreement": np.mean((predicted == taught)[tested]),
                    "training_accuracy": np.mean((predicted == photos.labels)[~tested]),
                    "teacher_accuracy": np.mean((taught == photos.labels)[tested]),
                    "loss": loss,
                    "cpu_seconds": time.process_time() - started,
                }
                with results.open("a") as file:
                    print(json.dumps({"part": part, "fold": fold, "arm": arm, "scores": scores}), file=file)


def read_results(results: Path, part: str) -> list[dict[str, Any]]:
    rows = map(json.loads, results.read_text().splitlines() if results.exists() else [])
    return [row for row in rows if row["part"] == part]


def report(rows: list[dict[str, Any]]) -> None:
    """Means over the folds, with 95% intervals. `gain` is over the first arm, fold by fold."""
    arms: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(rows, key=lambda row: row["fold"]):
        for name, value in row["scores"].items():
            arms[row["arm"]][name].append(value)
    first = next(iter(arms.values()))["accuracy"]
    for arm, scores in arms.items():
        measures = {**scores, "gain": np.subtract(scores["accuracy"], first)}
        spreads = {name: T_95 * np.std(values, ddof=1) / FOLDS**0.5 for name, values in measures.items()}
        print(f"{arm:30}", *(f"{name} {np.mean(measures[name]):.3f} ± {spreads[name]:.3f} " for name in measures))


def main(folder: str, results: str, part: str = "regimes", *folds: str) -> None:
    torch.set_num_threads(1)
    measure(read_photos(folder), part, Path(results), map(int, folds) if folds else range(FOLDS))
    if not folds:
        report(read_results(Path(results), part))


if __name__ == "__main__":
    main(*sys.argv[1:])

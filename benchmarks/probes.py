"""The probes on a released model, and on the same architecture with random weights.

python -m benchmarks.probes COCO_FOLDER [CLASS_FOLDERS] [--rooms 100]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.drawn_rooms import write_rooms
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.locating import DEFAULT_REFERENCE
from pairloom.curation.models.siglip import Siglip
from pairloom.trainer.evaluation.dense import DenseProbe
from pairloom.trainer.evaluation.linear import LinearProbe
from pairloom.trainer.model.loading import load_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("classes", type=Path, nargs="?")
    parser.add_argument("--rooms", type=int, default=100)
    parser.add_argument("--model", default=DEFAULT_REFERENCE)
    arguments = parser.parse_args()

    released = load_model(arguments.model)
    torch.manual_seed(0)
    models = {"released": released, "random": Siglip.untrained(released.architecture, released.preprocessor)}
    with tempfile.TemporaryDirectory() as scratch:
        rooms = write_rooms(Path(scratch), arguments.rooms)
        probes = {
            "segmentation": DenseProbe("segmentation", arguments.coco),
            "depth": DenseProbe("depth", rooms),
            "normals": DenseProbe("normals", rooms),
        } | ({"linear": LinearProbe(arguments.classes)} if arguments.classes else {})
        for weights, model in models.items():
            encoder = Encoder(model, Device())
            for kind, probe in probes.items():
                started = time.process_time()
                scores = probe.scores(encoder) | {"cpu_seconds": time.process_time() - started}
                print(weights, kind, json.dumps({name: round(value, 3) for name, value in scores.items()}), flush=True)


if __name__ == "__main__":
    main()

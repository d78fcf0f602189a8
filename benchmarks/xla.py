"""The tiny recipe on torch and on torch_xla, in float32 under `uniform`: the same steps should give the same losses.

python -m benchmarks.xla DATASET [--steps 100]
"""

import argparse
import json
import tempfile

import numpy as np

import pairloom


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    settings = {"steps": arguments.steps, "precision": "float32", "selection.policy": "uniform"}
    with tempfile.TemporaryDirectory() as folder:
        cpu, xla = (
            pairloom.train(arguments.dataset, f"{folder}/{device}", settings=settings | {"device": device}).metrics()
            for device in ("cpu", "xla")
        )
    compilations = xla["compilations"].to_numpy()
    results = {
        "largest_loss_difference": float(np.abs(cpu["loss"].to_numpy() - xla["loss"].to_numpy()).max()),
        "last_loss": cpu["loss"][-1].as_py(),
        "compilations": int(compilations[-1]),
        "last_step_that_compiled": int(compilations.argmax()) + 1,
        "median_pairs_per_second": [round(np.median(run["examples_per_second"])) for run in (cpu, xla)],
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()

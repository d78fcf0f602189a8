"""False alarms of the `unsafe` preset, and what the same rule finds of a harmless subject, on an embedded dataset.

    python -m benchmarks.filters DATASET --subject "a dog" --word dog

The dataset should hold no unsafe image. A sample shows the subject if two or more of its texts have the word.
"""

import argparse
import json
from collections.abc import Sequence

import numpy as np

import pairloom
from pairloom.curation.filters.content import PROMPT, prompt_probability
from pairloom.curation.filters.presets import PRESETS
from pairloom.curation.filters.settings import ContentSettings
from pairloom.curation.models.serving.client import outputs
from pairloom.pipelines.stages.embed import embedders


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--subject", default="a dog")
    parser.add_argument("--word", default="dog")
    arguments = parser.parse_args()
    dataset, settings = pairloom.open_dataset(arguments.dataset), ContentSettings()
    reference = dataset.manifest.reference
    images = np.stack(dataset.embeddings()["image_embedding"].to_numpy())

    def vectors(texts: Sequence[str]) -> np.ndarray:
        return outputs(embedders(reference)[1], "auto", [PROMPT.format(text).encode() for text in texts])["vectors"]

    def flagged(prompts: list[str]) -> np.ndarray:
        sides = map(vectors, (prompts, settings.neutral_prompts))
        return prompt_probability(images, *sides, reference.scale) >= settings.threshold

    texts = dataset.samples()["texts"].to_pylist()
    shows = np.array([sum(arguments.word in text["text"].lower() for text in sample) >= 2 for sample in texts])
    found = flagged([arguments.subject])
    results = {
        "samples": len(images),
        "flagged_as_unsafe": int(flagged(PRESETS["unsafe"]["content.prompts"]).sum()),
        "show_the_subject": int(shows.sum()),
        "subject_recall": round(float(found[shows].mean()), 3),
        "subject_precision": round(float(shows[found].mean()), 3),
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()

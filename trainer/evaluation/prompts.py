"""Turns class names into embeddings, through ensembles of prompts."""

import os
import re
from collections.abc import Mapping, Sequence

import numpy as np

from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.locations import Location
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.sources.lists import lines_of
from pairloom.curation.text.language import language_code
from pairloom.trainer.evaluation.features import embed_texts

DEFAULT_TEMPLATES = ("this is a photo of {}.",)
# Worded so that the label needs no article and no inflection. The bare label joins each ensemble.
_ENSEMBLES = {
    "de": ("ein Foto: {}.", "auf dem Bild: {}.", "{} in Nahaufnahme."),
    "en": (*DEFAULT_TEMPLATES, "a picture that shows {}.", "{}, seen up close."),
    "es": ("una foto de {}.", "una imagen que muestra {}.", "{} de cerca."),
    "fr": ("une photo de {}.", "une image qui montre {}.", "{} en gros plan."),
    "it": ("una foto di {}.", "un'immagine che mostra {}.", "{} in primo piano."),
    "ja": ("{}の写真。", "{}が写っている画像。", "{}のクローズアップ。"),
    "ko": ("{} 사진.", "{} 이미지.", "가까이에서 본 {}."),
    "pt": ("uma foto de {}.", "uma imagem que mostra {}.", "{} de perto."),
    "ru": ("на фото {}.", "на картинке {}.", "{} крупным планом."),
    "zh": ("一张{}的照片。", "图片里是{}。", "{}的特写。"),
}


def chosen_templates(templates: Sequence[str] | None, language: str | None) -> list[str]:
    """Those given, where `@FILE` stands for a file's lines, and the language's."""
    chosen = []
    for entry in [templates] if isinstance(templates, str) else templates or ():
        chosen += lines_of(entry[1:], "--template") if entry.startswith("@") and "{}" not in entry else [entry]
    for template in chosen:
        if "{}" not in template:
            raise UsageError(f"the template {template!r} has no {{}} for the label")
    if language:
        if (code := language_code(language)) not in _ENSEMBLES:
            raise UsageError(f"prompts are built in for {', '.join(_ENSEMBLES)}; for {language}, give a --template")
        chosen += [*_ENSEMBLES[code], "{}"]
    return chosen or list(DEFAULT_TEMPLATES)


def class_labels(folders: Sequence[str], labels: Mapping[str, str] | Location | None) -> list[str]:
    """What each class folder is called in prompts."""
    if labels is None:
        return [folder.replace("_", " ") for folder in folders]
    if not isinstance(labels, Mapping):
        cells = (re.split(r"[\t,;]", line, maxsplit=1) for line in lines_of(os.fspath(labels), "--labels"))
        labels = {row[0].strip('" '): row[1].strip('" ') for row in cells if len(row) == 2}
    if missing := [folder for folder in folders if not labels.get(folder)]:
        raise UsageError(
            f"--labels names no label for the folder {missing[0]}; write a line such as {missing[0]},LABEL"
        )
    return [labels[folder] for folder in folders]


def embed_labels(encoder: Encoder, labels: Sequence[str], templates: Sequence[str]) -> np.ndarray:
    """The mean over the templates, of unit length again."""
    prompts = [template.replace("{}", label) for label in labels for template in templates]
    means = embed_texts(encoder, prompts).reshape(len(labels), len(templates), -1).mean(1)
    return means / np.linalg.norm(means, axis=1, keepdims=True)

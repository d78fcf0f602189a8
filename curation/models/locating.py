"""Finds a released model's files, without loading any model library."""

import hashlib
import os
from pathlib import Path

from pairloom.curation.core.blobs import NAME_LENGTH
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.progress import say

DEFAULT_REFERENCE = "google/siglip2-base-patch16-224"
CLASSIFIER_FILES = ("config.json", "preprocessor_config.json")
_SIGLIP_FILES = (*CLASSIFIER_FILES, "tokenizer_config.json", "tokenizer.json")
OPEN_CLIP_CONFIG, OPEN_CLIP_WEIGHTS = "open_clip_config.json", "open_clip_model.safetensors"
PROCESSOR_CONFIG = "processor_config.json"
_INSTEAD = {"config.json": [OPEN_CLIP_CONFIG], "preprocessor_config.json": [PROCESSOR_CONFIG, OPEN_CLIP_CONFIG]}


def model_folder(
    name: str, revision: str | None = None, needed: tuple[str, ...] = _SIGLIP_FILES, *, weights: bool = True
) -> Path:
    """A local folder, or a Hugging Face model. The network is used only if the model is not cached."""
    if Path(name).is_dir():
        return _complete(Path(name).resolve(), name, needed, weights)
    if name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise PairloomError(
            f"{name} is no run or model folder, and a Hugging Face name has the form ORGANISATION/MODEL"
        )
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub as hub

    try:
        cached = hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(cached, str) and not _missing(Path(cached).parent, needed, weights):
            return Path(cached).parent
        say(f"Downloading {name} from Hugging Face.")
        patterns = [*needed, PROCESSOR_CONFIG, *["model*.safetensors*"] * weights]
        folder = Path(hub.snapshot_download(name, revision=revision, allow_patterns=patterns))
        return _complete(folder, name, needed, weights)
    except PairloomError:
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise PairloomError(f"{name} is neither a folder nor a Hugging Face model within reach: {cause}") from None


def weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("model*.safetensors")) or list(folder.glob(OPEN_CLIP_WEIGHTS))


def revision_of(folder: Path) -> str:
    """A hub snapshot's commit, or the checksum of a folder's files."""
    if folder.parent.name == "snapshots":
        return folder.name
    checksum = hashlib.sha256()
    for path in sorted([*folder.glob("*.json"), *weight_files(folder)]):
        with path.open("rb") as file:
            checksum.update(hashlib.file_digest(file, "sha256").digest())
    return checksum.hexdigest()[:NAME_LENGTH]


def _missing(folder: Path, needed: tuple[str, ...], weights: bool) -> list[str]:
    missing = [name for name in needed if not any((folder / file).exists() for file in (name, *_INSTEAD.get(name, ())))]
    files = [path.stem for path in weight_files(folder)]
    # Large models come as model-00001-of-00002 and so on.
    expected = int(files[0].rpartition("-of-")[2]) if files and "-of-" in files[0] else 1
    return [*missing, "model.safetensors"] if weights and len(files) < expected else missing


def _complete(folder: Path, name: str, needed: tuple[str, ...], weights: bool) -> Path:
    if (folder / "versions").is_dir():
        raise PairloomError(f"{name} is a dataset; a model is a run, an export or a Hugging Face name")
    if missing := _missing(folder, needed, weights):
        raise PairloomError(f"{name} is not a model in Transformers' format: it has no {', '.join(missing)}")
    return folder

"""The inputs, the commands, and what each line of them gives when nothing goes wrong."""

import hashlib
import io
import json
import shutil
import tarfile
from typing import NamedTuple

import pairloom
from pairloom.curation.core.store import Store
from pairloom.curation.dataset import forwarding, packs
from pairloom.curation.dataset.manifest import versions
from pairloom.curation.dataset.verify import problems
from tests.drawing import caption, jpeg, write_table
from tests.end_to_end.faults.running import Command
from tests.traces import COPIES, LATER, others, row
from tests.upkeep import staged_images

# What has been run before each command.
HISTORY = {"first": (), "add": ("first",), "embed": ("first", "add")}
HISTORY |= dict.fromkeys(("takedown", "compact", "gc", "gc_staging", "train"), ("first", "add", "embed"))
# A filter replaces shards, `gc` takes what it dropped back into staging, and a looser one publishes that again.
HISTORY["filter"] = HISTORY["gc"]
HISTORY["gc_filtered"] = (*HISTORY["filter"], "filter")
HISTORY["loosen"] = (*HISTORY["gc_filtered"], "gc_filtered")


class Version(NamedTuple):
    content: dict
    """What a reader gets, however it is laid out in shards."""
    files: list


class Undisturbed:
    def __init__(self, folder, site, reference):
        self._folder, self._results, self.site = folder, {}, site
        copies, odd = [row(*copy) for copy in COPIES.items()], [row("broken", b"?"), row("twin", jpeg(1))]
        monday = write_table(folder / "monday.parquet", [*others(range(30)), copies[0], *copies[2:], *odd])
        tuesday = write_table(folder / "tuesday.parquet", [copies[1], row("smaller", LATER["smaller"]), *others([2])])
        self.files = {
            "first": [monday, _tar(folder / "monday.tar", range(30, 50))],
            "add": [tuesday, _tar(folder / "tuesday.tar", range(50, 70))],
        }
        self.pages = {
            "first": _list_on(site, "/monday.jsonl", range(8)),
            "add": _list_on(site, "/tuesday.jsonl", range(6, 12)),
        }
        dataset, workers = "FOLDER/dataset", "--workers=2"
        curate = ["curate", "--out", dataset, workers, "--set=fetch.allow_private=true", "--set=fetch.retries=1"]
        curate += ["--set=publish.shard_samples=16"]
        self.commands = {name: [*curate, *self.files[name], site.url + self.pages[name][0]] for name in self.files} | {
            "embed": [*curate, "--embed", f"--set=embed.model={reference}"],
            "takedown": ["takedown", dataset, "original", workers],
            "compact": ["compact", dataset, "--shard-samples=40", workers],
            "gc": ["gc", dataset, "--keep=1"],
            "filter": [*curate, "--set=filter.top_share=0.8"],
            "gc_filtered": ["gc", dataset, "--keep=1"],
            "loosen": [*curate, "--set=filter.top_share=0.9"],
            "gc_staging": ["gc", dataset, "--keep=2", "--staging"],
            "train": ["train", dataset, "FOLDER/run"],
        }

    def after(self, *names):
        """The folder that these commands leave, and the file operations of the last."""
        if names not in self._results:
            folder = self._folder / "-".join(["after", *names])
            if names:
                shutil.copytree(self.after(*names[:-1])[0], folder)
                operations = Command(self.commands[names[-1]], folder, self._folder).succeed().operations
            else:
                folder.mkdir()
                operations = ""
            self._results[names] = folder, operations
        return self._results[names]


def versions_in(folder):
    """Each is verified first."""
    found = {}
    for number in versions(Store(folder / "dataset")):
        dataset = pairloom.open_dataset(folder / "dataset", number)
        assert problems(dataset) == []
        samples = dataset.samples().sort_by("sample")
        content = {
            "ledger": dataset.ledger().to_pylist(),
            "samples": samples.drop_columns(["shard", "offset", "home"]).to_pylist(),
            "jpegs": [hashlib.sha256(image).hexdigest() for image in dataset.jpegs(samples)],
            "embeddings": dataset.embeddings().sort_by("sample").to_pylist(),
            "verdicts": dataset.report()["verdicts"],
        }
        found[number] = Version(content, dataset.manifest.parts)
    return found


def pixels_in(folder):
    """The images that staging leads to, each checked against its key, and the bytes that it holds of them itself."""
    store = Store(folder / "dataset")
    return staged_images(store.url()), sum(store.sizes(packs.FOLDER, forwarding.REMAINDERS).values())


def training_in(folder):
    run = pairloom.open_run(folder / "run")
    newest = run.checkpoints.newest()
    return {
        "metrics": run.metrics().select(["step", "loss", "examples", "learning_rate"]).to_pylist(),
        "selections": run.selections().to_pylist(),
        "step": newest.step,
        "checkpoint": {name: hashlib.sha256(content).hexdigest() for name, content in newest.files.items()},
    }


def _tar(path, seeds):
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for seed in seeds:
            for suffix, content in {"jpg": jpeg(seed), "txt": caption(seed).encode()}.items():
                member = tarfile.TarInfo(f"{seed}.{suffix}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return path


def _list_on(site, path, numbers):
    """Serves a list of URLs and their images. Gives their paths, the list's first."""
    images = {f"/{number}.jpg": jpeg(1000 + number) for number in numbers}
    lines = (json.dumps({"url": site.url + image, "text": f"A wall, number {image[1:-4]}"}) + "\n" for image in images)
    site.routes |= images | {path: "".join(lines).encode()}
    return [path, *images]

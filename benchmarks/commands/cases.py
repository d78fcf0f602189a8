"""Each command, as a call for any size of input."""

import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pyarrow.parquet as pq

import pairloom
from benchmarks import evaluation_peer, training
from benchmarks.commands.inputs import FETCH, NO_NEAR, Inputs
from benchmarks.commands.interfaces import HOME, OUT, Call, Command
from benchmarks.ingest import tuned_img2dataset
from pairloom.curation.core.config import resolve
from pairloom.curation.models.devices import Device
from pairloom.curation.models.locating import DEFAULT_REFERENCE as MODEL
from pairloom.trainer.config.settings import TrainSettings

_ROWS = (100_000, 1_000_000)


class Case(NamedTuple):
    name: str
    title: str
    unit: str
    sizes: tuple[int, ...]
    call: Callable[[int], Call]


def _set(settings: dict[str, Any]) -> list[str]:
    return [f"--set={key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()]


class Cases:
    def __init__(self, inputs: Inputs, img2dataset: str, imagededup: str, clip_benchmark: str) -> None:
        self._inputs, self._img2dataset = inputs, img2dataset
        self._imagededup, self._clip_benchmark = imagededup, clip_benchmark

    def all(self) -> list[Case]:
        return [
            Case("whole", "`curate --embed`: fetch, deduplicate, score", "URLs", (100, 1000), self._whole_job),
            Case("fetch", "`curate`: fetch only", "URLs", (2000, 20_000), self._fetch),
            Case("dedup", "`curate`: deduplicate a folder", "photos", (500, 5000), self._dedup),
            Case("regions", "`curate --regions`", "photos", (10, 100), lambda n: self._read_photos(n, "regions")),
            Case("ocr", "`curate --ocr`", "photos", (10, 100), lambda n: self._read_photos(n, "image.ocr")),
            Case("dry-run", "`curate --dry-run`", "rows", _ROWS, self._dry_run),
            Case("report", "`report`", "rows", _ROWS, self._report),
            Case("explain", "`explain`", "rows", _ROWS, self._explain),
            Case("review", "`review`", "photos", (500, 5000), self._review),
            Case("shards", "`shards`", "rows", _ROWS, self._shards),
            Case("verify", "`verify`", "rows", _ROWS, self._verify),
            Case("takedown", "`takedown`", "photos", (500, 5000), self._takedown),
            Case("compact", "`compact`", "rows", _ROWS, self._compact),
            Case("gc", "`gc`", "rows", _ROWS, self._gc),
            Case("train", "`train`, tiny, one pass", "steps", (40, 400), self._train),
            Case("ablate", "`ablate`, one policy, two seeds", "steps", (20, 200), self._ablate),
            Case("compare", "`compare`, two runs", "steps", (50, 500), self._compare),
            Case("retrieval", "`eval retrieval`", "photos", (30, 300), self._retrieval),
            Case("zeroshot", "`eval zeroshot`", "photos", (30, 300), self._zeroshot),
            Case("linear", "`eval linear`", "photos", (30, 300), self._linear),
            *(
                Case(kind, f"`eval {kind}`", "images", (10, 100), self._dense(kind))
                for kind in ("segmentation", "depth", "normals")
            ),
            Case("referring", "`eval referring`, tiny", "photos", (10, 100), self._referring),
            Case("classify", "`classify`", "labels", (5, 50), self._classify),
            Case("export", "`export`, B/16", "", (0,), self._export),
            Case("doctor", "`doctor`", "", (0,), lambda _: Call(["doctor"], pairloom.examine)),
            Case("settings", "`settings`", "", (0,), lambda _: Call(["settings"], pairloom.settings_reference)),
            Case("token", "`token add`", "", (0,), self._token),
            Case("demo", "`demo`", "", (0,), lambda _: Call(["demo", OUT])),
            Case("help", "`--help`", "", (0,), lambda _: Call(["--help"])),
        ]

    def _curate(self, source: Path, settings: dict[str, Any], **options: Any) -> Call:
        step = {"kind": "curate", "dataset": OUT.name, "sources": [str(source)], "settings": settings}
        return Call(
            ["curate", source, "--out", OUT, *_set(FETCH | settings)],
            lambda: pairloom.curate(source, OUT, settings=FETCH | settings),
            lambda service: service.finish(step),
            **options,
        )

    def _download(self, urls: Path, options: list[str]) -> Command:
        return [self._img2dataset, "--url_list", urls, "--output_folder", OUT, *options]

    def _whole_job(self, count: int) -> Call:
        urls, scores = self._inputs.crawl(count) / "urls.parquet", OUT / "scores.json"
        chain = [self._imagededup, "-m", "benchmarks.chain", OUT, self._inputs.open_clip_reference(), scores]
        chain.append(Device("cpu").float_precision())
        peers = {"the chain": [self._download(urls, tuned_img2dataset(count, "files")), chain]}

        def outcome() -> str:
            if scores.exists():
                found = list(json.loads(scores.read_bytes()).values())
            else:
                found = [texts[0]["score"] for texts in pairloom.open_dataset(OUT).samples()["texts"].to_pylist()]
            return f"{len(found)} images left, with a mean score of {sum(found) / len(found):.4f}"

        return self._curate(urls, {"embed.enabled": True}, peers=peers, outcome=outcome)

    def _fetch(self, count: int) -> Call:
        urls = self._inputs.photo_list(count) / "urls.parquet"
        peer = self._download(urls, tuned_img2dataset(count, "webdataset"))
        return self._curate(urls, NO_NEAR, peers={"img2dataset": [peer]})

    def _dedup(self, count: int) -> Call:
        folder = self._inputs.photo_folder(count)
        peer = [self._imagededup, "-m", "benchmarks.near_duplicates_peers", "cnn", folder, "pairs.json"]
        return self._curate(folder, {}, peers={"imagededup": [peer]})

    def _read_photos(self, count: int, stage: str) -> Call:
        return self._curate(
            self._inputs.coco(count) / "images", {"regions.enabled" if stage == "regions" else stage: True}
        )

    def _dry_run(self, count: int) -> Call:
        urls, settings = self._inputs.tiny_list(count) / "urls.parquet", FETCH | NO_NEAR
        words = ["curate", urls, "--out", OUT, "--dry-run", *_set(settings)]
        return Call(words, lambda: pairloom.dry_run(urls, OUT, settings=settings))

    def _report(self, count: int) -> Call:
        rows = self._inputs.rows(count)
        return Call(
            ["report", rows], lambda: pairloom.open_dataset(rows).report(), lambda web: web.read(rows, "/report")
        )

    def _last_url(self, count: int) -> str:
        return pq.read_table(self._inputs.tiny_list(count) / "urls.parquet")["url"][-1].as_py()

    def _explain(self, count: int) -> Call:
        rows, url = self._inputs.rows(count), self._last_url(count)
        path = f"/explain?name={quote(url)}"
        return Call(["explain", rows, url], lambda: pairloom.explain(rows, url), lambda web: web.read(rows, path))

    def _review(self, count: int) -> Call:
        photos = self._inputs.deduplicated(count)
        return Call(["review", photos], lambda: pairloom.doubtful_pairs(photos), lambda web: web.read(photos, "/queue"))

    def _shards(self, count: int) -> Call:
        rows = self._inputs.rows(count)
        return Call(["shards", rows], lambda: pairloom.open_dataset(rows).shards)

    def _verify(self, count: int) -> Call:
        rows = self._inputs.rows(count)
        # Verifying once leaves the files in the page cache, for all contenders alike.
        peer = ["sha256sum", *pairloom.verify(rows).shards]
        return Call(["verify", rows], lambda: pairloom.verify(rows), peers={"sha256sum": [peer]})

    def _upkeep(self, dataset: Path, words: Command, python: Callable[[], object], **step: Any) -> Call:
        step |= {"kind": words[0], "dataset": OUT.name}
        return Call(words, python, lambda service: service.finish(step), changes=dataset)

    def _takedown(self, count: int) -> Call:
        photos, name = self._inputs.deduplicated(count), str(self._inputs.photo_folder(count) / "7.jpg")
        return self._upkeep(photos, ["takedown", OUT, name], lambda: pairloom.takedown(OUT, name), names=[name])

    def _compact(self, count: int) -> Call:
        return self._upkeep(self._inputs.rows(count), ["compact", OUT], lambda: pairloom.compact(OUT))

    def _gc(self, count: int) -> Call:
        return self._upkeep(self._inputs.rows(count), ["gc", OUT, "--keep=1"], lambda: pairloom.gc(OUT, keep=1), keep=1)

    def _train(self, steps: int) -> Call:
        """One pass, since later ones would come from our cache of decoded images."""
        photos = training.photo_dataset(self._inputs.data, Path(f"inputs/training-{steps}").resolve(), 128 * steps)
        dataset, settings = photos.url, training.SAME_WORK | {"steps": steps, "batch_size": 128}
        training.write_peer_model(resolve(TrainSettings, settings), photos, model := Path("peer-model"))
        options = training.peer_options(photos, model, 128, 128 * steps)
        # For a model this small, float32 is the faster of its precisions.
        peer = [sys.executable, "-m", "open_clip_train.main", *options, *training.PEER_FLAGS["open_clip float32"]]
        step = {"kind": "train", "dataset": str(dataset), "run": OUT.name, "settings": settings}
        return Call(
            ["train", dataset, "--out", OUT, *_set(settings)],
            lambda: pairloom.train(dataset, OUT, settings=settings),
            lambda service: service.finish(step),
            {"open_clip_train": [peer]},
        )

    def _ablate(self, steps: int) -> Call:
        dataset, settings = self._inputs.embedded(), {"steps": steps}
        return Call(
            ["ablate", dataset, "--out", OUT, "--seeds=2", "--policy=learnability", *_set(settings)],
            lambda: pairloom.ablate(dataset, OUT, seeds=2, policies=["learnability"], settings=settings),
        )

    def _compare(self, steps: int) -> Call:
        runs, page = [self._inputs.run(steps, 0), self._inputs.run(50, 1)], OUT / "page.html"
        return Call(["compare", *runs, "--out", page], lambda: pairloom.compare(runs, page))

    def _beside_clip_benchmark(self, kind: str, make: Callable[[Path], evaluation_peer.Task], **options: Any) -> Call:
        shutil.rmtree(folder := Path("peer-task").resolve(), ignore_errors=True)
        folder.mkdir()
        task, evaluate = make(folder), getattr(pairloom, f"evaluate_{kind}")
        peer = evaluation_peer.peer_command(self._clip_benchmark, self._inputs.open_clip_reference(), folder, task)
        words = ["eval", kind, MODEL, *task.ours]
        return Call(words, lambda: evaluate(MODEL, task.ours[0], **options), peers={"clip_benchmark": [peer]})

    def _retrieval(self, count: int) -> Call:
        pairs = self._inputs.data / "flickr8k/val.parquet"
        return self._beside_clip_benchmark("retrieval", lambda folder: evaluation_peer.retrieval(pairs, folder, count))

    def _zeroshot(self, count: int) -> Call:
        classes = self._inputs.classes(count)
        return self._beside_clip_benchmark("zeroshot", lambda at: evaluation_peer.zeroshot(classes, at), language="en")

    def _linear(self, count: int) -> Call:
        classes = self._inputs.classes(count)
        return Call(["eval", "linear", MODEL, classes], lambda: pairloom.evaluate_linear(MODEL, classes))

    def _dense(self, kind: str) -> Callable[[int], Call]:
        def call(count: int) -> Call:
            data = self._inputs.coco(count) / "instances.json" if kind == "segmentation" else self._inputs.rooms(count)
            return Call(["eval", kind, MODEL, data], lambda: pairloom.evaluate_dense(MODEL, kind, data))

        return call

    def _referring(self, count: int) -> Call:
        run, regions = self._inputs.decoder_run(), self._inputs.with_regions(count)
        return Call(["eval", "referring", run, regions], lambda: pairloom.evaluate_referring(run, regions))

    def _classify(self, count: int) -> Call:
        image = min(self._inputs.classes(30).glob("*/*.jpg"))
        content = json.loads((self._inputs.data / "coco/instances.json").read_bytes())
        labels = [category["name"] for category in content["categories"][:count]]
        peer = [sys.executable, "-m", "benchmarks.transformers_peer", MODEL, image, *labels]
        words = ["classify", MODEL, image, *labels]
        return Call(words, lambda: pairloom.classify(MODEL, image, labels), peers={"Transformers": [peer]})

    def _export(self, _: int) -> Call:
        return Call(["export", MODEL, "--to", OUT], lambda: pairloom.export(MODEL, OUT))

    def _token(self, _: int) -> Call:
        return Call(
            ["token", "add", "first", "--role=viewer", "--home", HOME],
            lambda: pairloom.add_token("second", "viewer", home=HOME),
            lambda service: service.ask("tokens", {"name": "third", "role": "viewer"}),
        )

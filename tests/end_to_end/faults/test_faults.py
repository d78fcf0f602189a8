"""Each seed picks a fault, a command and a moment. The command is then run again, and must end as if undisturbed.

PAIRLOOM_FAULT_SEEDS=0-29 pytest tests/end_to_end/faults -s
"""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from random import Random

import pytest

import pairloom
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.verify import problems
from tests.commands import wait_for
from tests.curation.fetching.web import Site
from tests.end_to_end.faults.running import Command
from tests.end_to_end.faults.undisturbed import HISTORY, Undisturbed, pixels_in, training_in, versions_in
from tests.traces import traces

WITH_WORKERS = ["first", "first", "add", "add", "embed", "takedown", "takedown", "compact", "filter", "loosen"]
RIVALS = [("first", "first"), ("first", "add"), ("add", "add")]
RIVALS += [("add", "takedown"), ("add", "compact"), ("add", "gc"), ("compact", "takedown"), ("takedown", "gc")]


RETIRED = ["staging/forwarding/*", "staging/remainders/*"]


class Trial:
    def __init__(self, seed, clean, notes):
        self.random, self.clean, self.notes, self.folder = Random(seed), clean, notes, notes / "work"

    def choose(self, names):
        """Picks the command, and lays out what it starts from."""
        self.name = self.random.choice(names)
        self.before = self.clean.after(*HISTORY[self.name])[0]
        self.expected, self.operations = self.clean.after(*HISTORY[self.name], self.name)
        shutil.copytree(self.before, self.folder)

    def moment(self, operations):
        return self.random.randint(1, len(operations))

    def start(self, name=None, **plan):
        return Command(self.clean.commands[name or self.name], self.folder, self.notes, **plan)

    def strike(self, **plan):
        command = self.start(**plan).wait()
        assert command.was_struck, "the command ended before its fault"
        return command

    def check_meanwhile(self, status):
        """Whatever happened, each version is whole, and is as it was or as it should become."""
        before, expected, found = map(versions_in, (self.before, self.expected, self.folder))
        assert before.keys() & expected.keys() <= found.keys()
        for number, version in found.items():
            allowed = [expected] if status == 0 else [before, expected]
            assert version.content in [versions[number].content for versions in allowed if number in versions]

    def check_rerun(self, same_files=True, same_staging=True):
        self.start().succeed()
        found, expected = versions_in(self.folder), versions_in(self.expected)
        assert {at: found[at].content for at in found} == {at: expected[at].content for at in expected}
        assert not same_files or found == expected
        assert not same_staging or pixels_in(self.folder) == pixels_in(self.expected)
        if self.name == "takedown":
            assert traces(self.folder / "dataset") == set()
        if self.name.startswith("gc"):
            assert stored_files(self.folder) == stored_files(self.expected)
        if self.name == "train":
            assert training_in(self.folder) == training_in(self.expected)


def stored_files(folder):
    return {name for name in Store(folder / "dataset").sizes("") if not name.startswith("leases/")}


def ending(command, cause):
    """A command that fails says why in its last line."""
    if command.status:
        assert command.status == 1 and cause in command.output.splitlines()[-1], command.output
    return "stopped" if command.status else "went on"


def kill_worker(trial):
    trial.choose(WITH_WORKERS)
    command = trial.strike(fault="kill_self", moment=trial.moment(trial.operations.lower().replace("d", "")))
    assert command.status == 0 and "starts again on a new one" in command.output, command.output
    trial.check_meanwhile(0)
    trial.check_rerun()
    return "went on"


def kill_driver(trial, names=(*WITH_WORKERS, "gc", "gc_staging", "gc_filtered")):
    trial.choose(names)
    assert trial.strike(fault="kill_driver", moment=trial.moment(trial.operations)).status == -signal.SIGKILL
    trial.check_meanwhile(1)
    trial.check_rerun()
    return "stopped"


def kill_while_retiring(trial):
    """At one of the few operations on the files that hold images or lead to them."""
    trial.choose(["first", "add", "filter", "gc_filtered", "loosen", "takedown"])
    moment = trial.moment(trial.operations.replace("d", "").replace("w", ""))
    assert trial.strike(fault="kill_driver", only_retiring=True, moment=moment).status == -signal.SIGKILL
    trial.check_meanwhile(1)
    trial.check_rerun()
    return "stopped"


def kill_training(trial):
    return kill_driver(trial, ["train"])


@contextmanager
def small_disk(mount_point):
    """A tmpfs that only one idle process has mounted, reached through that process's root."""
    mount_point.mkdir()
    script = 'mount -t tmpfs -o size=32m tmpfs "$0" && echo mounted && cat'
    if not shutil.which("unshare"):
        pytest.skip("there is no `unshare`")
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, mount_point]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not mount a tmpfs")
        yield Path(f"/proc/{holder.pid}/root{mount_point}")


def fill_disk(trial):
    with small_disk(trial.notes / "disk") as disk:
        trial.folder, ballast = disk / "work", disk / "ballast"
        trial.choose([*WITH_WORKERS, "gc", "gc_filtered", "train"])
        command = trial.strike(fault="fill_disk", ballast=str(ballast), moment=trial.moment(trial.operations))
        assert command.status == 0 or not trial.name.startswith("gc"), "gc is what frees a full disk"
        trial.check_meanwhile(command.status)
        ballast.unlink()
        trial.check_rerun()
    return ending(command, "No space left on device")


def cut_source(trial):
    """The file loses its end just as it is opened, perhaps after an earlier reader saw all of it."""
    trial.choose(["first", "add"])
    file = trial.random.choice(trial.clean.files[trial.name])
    whole = file.read_bytes()
    length = trial.random.randrange(1, len(whole.rstrip(b"\0")))
    # Half of the time, where a member of a tar could end.
    length = trial.random.choice([length, length // 512 * 512])
    try:
        command = trial.strike(fault="cut", watched=str(file), length=length, moment=trial.random.randint(1, 2))
    finally:
        file.write_bytes(whole)
    trial.check_meanwhile(command.status)
    trial.check_rerun()
    return ending(command, file.name)


def cut_download(trial):
    """The server closes the connection inside the body of a list or an image: once, or for as long as the job runs."""
    trial.choose(["first", "add"])
    listing, *images = trial.clean.pages[trial.name]
    path, routes = trial.random.choice([listing, trial.random.choice(images[2:])]), trial.clean.site.routes
    whole, requests, cuts = routes[path], count(), []
    length, first = trial.random.randrange(len(whole)), trial.random.randrange(8) if path == listing else 0
    last = trial.random.choice([first, 10_000])

    def cutting(request):
        if first <= next(requests) <= last:
            cuts.append(path)
            request.close_connection = True
            return request.send(whole[:length], headers={"Content-Length": len(whole)})
        return request.send(whole)

    routes[path] = cutting
    try:
        command = trial.start().wait()
    finally:
        routes[path] = whole
    assert cuts, "the command ended before its fault"
    if path == listing or last == first:
        trial.check_meanwhile(command.status)
        trial.check_rerun()
        return ending(command, path)
    # One dead link stops no job: it is in the ledger, and the next job asks again.
    ledger = pairloom.open_dataset(trial.folder / "dataset").ledger().to_pylist()
    assert [row["verdict"] for row in ledger if row["origin"].endswith(path)] == ["failed"]
    trial.start().succeed()
    assert newest(trial.folder) == newest(trial.expected)
    return "went on"


def newest(folder):
    return max(versions_in(folder).items())[1].content


def damage(file, random):
    """Flips a bit, zeroes a run of bytes or cuts off the end."""
    whole = file.read_bytes()
    at = random.choice([at for at, byte in enumerate(whole.rstrip()) if byte])
    flipped = bytes([whole[at] ^ 1 << random.randrange(8)])
    middle = random.choice([flipped, bytes(min(600, len(whole) - at)), None])
    file.write_bytes(whole[:at] + middle + whole[at + len(middle) :] if middle else whole[:at])


def damage_dataset(trial, pattern, names):
    trial.choose(names)
    dataset = pairloom.open_dataset(trial.folder / "dataset")
    published = {Path(dataset.store.path(blob.path)) for part in dataset.manifest.parts for blob in part.blobs}
    files = [file for file in trial.folder.glob(f"dataset/{pattern}") if file in published or "staging" in pattern]
    whole = (file := trial.random.choice(sorted(files))).read_bytes()
    damage(file, trial.random)
    damaged = file.read_bytes()
    assert [file.name in problem for problem in problems(dataset)] == [True] * (file in published)
    command = trial.start().wait()
    # As from a backup. Damage that the command has copied elsewhere stays, and shows below.
    if file.exists() and file.read_bytes() == damaged:
        file.write_bytes(whole)
    trial.check_meanwhile(command.status)
    # `curate` may write a shard of the wrong size again, and gives up what leads to a damaged staging file.
    trial.check_rerun(same_files=len(damaged) == len(whole), same_staging=file in published)
    return ending(command, file.name)


def damage_shard(trial):
    return damage_dataset(trial, "shards/*", ["add", "takedown", "compact", "compact", "train"])


def damage_table_or_pack(trial):
    pattern = trial.random.choice(["tables/*/*", "tables/*/*", "staging/records/*", *RETIRED])
    return damage_dataset(trial, pattern, ["add", "takedown", *(["embed"] if "staging" in pattern else ["compact"])])


def damage_checkpoint(trial):
    trial.choose(["train"])
    late = len(trial.operations) * 2 // 3
    trial.strike(fault="kill_driver", moment=late + trial.moment(trial.operations[late:]))
    *earlier, step = pairloom.open_run(trial.folder / "run").checkpoints.steps()
    damage(file := trial.random.choice(sorted(trial.folder.glob(f"run/checkpoints/{step:09}/*"))), trial.random)
    if not earlier:
        command = trial.start().wait()
        assert command.status
        return ending(command, file.name)
    trial.check_rerun()
    return "went on"


def two_writers(trial):
    """The first is held at one of its operations until the second reaches one of its own, or has to wait."""
    names = trial.random.sample(trial.random.choice(RIVALS), 2)
    history, trial.name = () if "first" in names else ("first",), " and ".join(names)
    shutil.copytree(trial.clean.after(*history)[0], trial.folder)
    moments, go = [trial.moment(trial.clean.after(*history, name)[1]) for name in names], trial.notes / "go"
    first = trial.start(names[0], fault="pause", until=str(go), moment=moments[0])
    try:
        wait_for(lambda: first.was_struck or first.status is not None)
        second = trial.start(names[1], moment=moments[1])
        wait_for(lambda: second.was_struck or second.status is not None or "Waiting" in second.output)
        assert first.status is None, "the command ended before its fault"
    finally:
        go.touch()
    for name, command in zip(names, (first.wait(), second.wait()), strict=True):
        if name == "gc" and ending(command, "a job is writing") == "stopped":
            command = trial.start(name)
        command.succeed()
    found = newest(trial.folder)
    in_turn = [trial.clean.after(*history, *order)[0] for order in (names, names[::-1])]
    assert found in map(newest, in_turn)
    assert any(pixels_in(trial.folder) == pixels_in(folder) for folder in in_turn)
    assert "takedown" not in names or traces(trial.folder / "dataset") == set()
    return "went on"


FAULTS = [kill_worker, kill_driver, fill_disk, cut_source, cut_download, damage_shard, damage_table_or_pack]
FAULTS += [two_writers, kill_training, damage_checkpoint, kill_while_retiring]


def seeds():
    spans = (span.split("-") for span in os.environ.get("PAIRLOOM_FAULT_SEEDS", f"0-{len(FAULTS) - 1}").split(","))
    return [seed for span in spans for seed in range(int(span[0]), int(span[-1]) + 1)]


@pytest.fixture(scope="module")
def clean(tmp_path_factory, reference):
    with Site() as site, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        yield Undisturbed(tmp_path_factory.mktemp("undisturbed"), site, reference)


@pytest.mark.parametrize("seed", seeds())
def test_nothing_is_lost_doubled_or_silently_wrong(seed, clean, tmp_path):
    fault, trial = FAULTS[seed % len(FAULTS)], Trial(seed, clean, tmp_path)
    outcome = fault(trial)
    print(f"\nseed {seed}: {fault.__name__}, {trial.name}: {outcome}")

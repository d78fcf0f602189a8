import json
import pickle
import uuid
from collections import Counter, defaultdict

import cloudpickle
import numpy as np
import pyarrow as pa

from pairloom.pipelines.engine.engine import Engine


class CountingEngine(Engine):
    """Runs the steps in this process, with each shuffle's rows in a random order."""

    def __init__(self, store, workers):
        self.store, self.workers, self.counts, self.largest_step = store, workers, Counter(), 0
        self.scratch, self.seconds, self.pipelines = f"staging/jobs/{uuid.uuid4().hex}", {}, 0

    def chain(self, tasks, *stages):
        self.pipelines += 1
        for stage in stages:
            tasks = self._results(list(stage.plan(list(tasks)) if stage.plan else tasks), stage.steps)
        return json.loads(json.dumps(tasks))

    def _results(self, tasks, steps):
        calls, random = [(task,) for task in tasks], np.random.default_rng(self.workers)
        self.largest_step = max(self.largest_step, *(len(cloudpickle.dumps(step)) for step in steps))
        for step in steps[:-1]:
            self.counts["tasks"] += len(calls)
            blocks = defaultdict(lambda: defaultdict(list))
            for key, tag, table in (block for call in calls for block in step(*call)):
                blocks[key][tag].append(table)
                self.counts["candidate_bytes" if tag == "candidates" else "bytes_shuffled"] += table.nbytes
            joined = {key: {tag: pa.concat_tables(at) for tag, at in tags.items()} for key, tags in blocks.items()}
            calls = [
                (key, {tag: at.take(random.permutation(len(at))) for tag, at in joined[key].items()})
                for key in sorted(joined)
            ]
        self.counts["tasks"] += len(calls)
        return pickle.loads(pickle.dumps([steps[-1](*call) for call in calls]))

"""How fast the service lists jobs, with many stored and many clients asking without a pause.

python -m benchmarks.service [--database URL]
"""

import argparse
import asyncio
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import numpy as np
import psutil
from sqlalchemy import insert

from pairloom.service.state.database import Database
from pairloom.service.state.home import HomeFolder
from pairloom.service.state.tables import Job, now


def store_jobs(home: HomeFolder, url: str | None, count: int) -> None:
    rng = random.Random(0)
    rows = [
        {
            "kind": "curate",
            "spec": {"kind": "curate", "dataset": dataset, "sources": [f"{home.default_root}/crawl-{number}"]},
            "dataset": dataset,
            "target": dataset,
            "state": rng.choices(["succeeded", "failed", "cancelled"], [90, 8, 2])[0],
            "submitted_by": "schedule weekly",
            "started": now(),
            "finished": now(),
        }
        for number, dataset in enumerate(f"{home.default_root}/d{rng.randrange(100)}" for _ in range(count))
    ]
    with Database(home, url).writing() as session:
        session.execute(insert(Job), rows)


async def latencies(url: str, token: str, paths: list[str], clients: int) -> list[float]:
    async def ask_on(client: aiohttp.ClientSession) -> None:
        while paths:
            started = time.perf_counter()
            async with client.get(paths.pop()) as response:
                await response.read()
            seconds.append(time.perf_counter() - started)

    seconds: list[float] = []
    async with aiohttp.ClientSession(
        url, headers={"Authorization": f"Bearer {token}"}, raise_for_status=True
    ) as client:
        await asyncio.gather(*(ask_on(client) for _ in range(clients)))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", help="an empty PostgreSQL database; default: SQLite")
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=20)
    parser.add_argument("--requests", type=int, default=600, help="for each kind of list")
    arguments = parser.parse_args()
    lists = {
        "newest 50": lambda: "/api/jobs",
        "any page": lambda: f"/api/jobs?before={random.randint(51, arguments.jobs)}",
        "by state": lambda: "/api/jobs?state=cancelled",
        "by dataset": lambda: f"/api/jobs?dataset=d{random.randrange(100)}",
        "HTML page": lambda: "/",
    }
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        store_jobs(home := HomeFolder(Path(folder, "home")), arguments.database, arguments.jobs)
        command = [sys.executable, "-m", "pairloom", "serve", "--port=0", f"--home={home.folder}"]
        command += [f"--database={arguments.database}"] if arguments.database else []
        with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
            try:
                url, token = re.findall(r"http://\S+", server.stdout.readline())[0], home.token_file.read_text().strip()
                asyncio.run(latencies(url, token, [path() for path in lists.values()] * 8, arguments.clients))
                print(f"{'list':12}{'p50 ms':>9}{'p95 ms':>9}{'per s':>9}{'CPU ms each':>13}")
                for name, path in lists.items():
                    started, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
                    paths = [path() for _ in range(arguments.requests)]
                    seconds = asyncio.run(latencies(url, token, paths, arguments.clients))
                    median, slow = 1000 * np.percentile(seconds, [50, 95])
                    rate = len(seconds) / (time.perf_counter() - started)
                    each = 1000 * (sum(server.cpu_times()[:2]) - cpu) / len(seconds)
                    print(f"{name:12}{median:9.0f}{slow:9.0f}{rate:9.0f}{each:13.1f}")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()

"""Times steps on free cores and beside a busy process, on one thread and on all (`make bench-cores`).

The model is the demo's base, whose loops are so short that waiting for a thread matters most.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import tlkit


def step_seconds(folder: Path, threads: int, steps: int) -> float:
    """The mean over one run, since a median would hide the steps that stall."""
    words = [str(tlkit.ROOT / "recipes/demo-base.yaml"), "global=global.zarr", "output=runs"]
    words += [
        f"threads={threads}",
        f"train.steps={steps}",
        "train.rollout=1",
        f"train.validate_every={steps}",
    ]
    rows = tlkit.rows(folder / tlkit.run("train", words, folder)["folder"])
    ends: list[float] = [row["timestamp"] / 1000 for row in rows if row["key"] == "lr-AdamW"]
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def beside_a_busy_process(folder: Path, threads: int, steps: int) -> float:
    """The same, while another process computes without a pause."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return step_seconds(folder, threads, steps)
        finally:
            busy.kill()


def main() -> None:
    """Ends with one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=150)
    args = parser.parse_args()

    loads = {"free": step_seconds, "shared": beside_a_busy_process}
    teams = {"one_thread": 1, "all_threads": len(os.sched_getaffinity(0))}
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        tlkit.run("dataset", ["simulate", "--output", "."], Path(scratch))
        for _, load, team in itertools.product(range(args.rounds), loads, teams):
            times[f"{load}_{team}_seconds"].append(loads[load](Path(scratch), teams[team], args.steps))
    print(json.dumps({name: round(statistics.median(seconds), 4) for name, seconds in times.items()}))


if __name__ == "__main__":
    main()

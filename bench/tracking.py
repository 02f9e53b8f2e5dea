"""Measures what a dead or a hanging MLflow server costs a run (`make bench-tracking`).

Runs without a server, with a closed port and with a port that never answers take turns. Step times on a
shared machine scatter by more than the cost, so the processor time of the sending thread is measured too:
training shares nothing else with it but files.
"""

import argparse
import contextlib
import json
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import tlkit

SETTINGS = ["global=global.zarr", "model={channels: 64, heads: 4, layers: 4}", "train.batch=2", "device=cpu"]


def sender_seconds(pid: int) -> float:
    """The processor time of the sending thread so far."""
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            if (task / "comm").read_text() == "tl-mlflow\n":
                return int((task / "schedstat").read_text().split()[0]) / 1e9
    return 0


def train(folder: Path, steps: int, port: int | None) -> dict[str, float]:
    """One run."""
    server = [f"mlflow.uri=http://127.0.0.1:{port}"] if port else []
    command = [str(tlkit.BIN / "tl-train"), *SETTINGS, f"train.steps={steps}", *server, "--json"]
    sender = 0.0
    with subprocess.Popen(
        command,
        cwd=folder,
        env={**tlkit.environment(), "no_proxy": "*"},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as child:
        while child.poll() is None:
            sender = max(sender, sender_seconds(child.pid))
            time.sleep(0.1)
        ended = time.time()
        run = Path(json.loads(child.communicate()[0])["folder"])
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    ends = [row["timestamp"] / 1000 for row in rows if row["key"] == "lr-AdamW"]
    return {
        "step_ms": 1000 * (ends[-1] - ends[0]) / (steps - 1),
        "sender_percent": 100 * sender / (ends[-1] - ends[0]),
        "exit_seconds": ended - ends[-1],
    }


def main() -> None:
    """Prints each run, and ends with the medians as one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=150)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        socket.socket() as dead,
        socket.create_server(("127.0.0.1", 0)) as hanging,
    ):
        dead.bind(("127.0.0.1", 0))
        subprocess.run(
            [tlkit.BIN / "tl-dataset", "simulate", scratch, "--days=5"], check=True, capture_output=True
        )
        ports = {"none": None, "dead": dead.getsockname()[1], "hanging": hanging.getsockname()[1]}
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in ports}
        for _ in range(args.rounds):
            for name, port in ports.items():
                runs[name].append(train(Path(scratch), args.steps, port))
                print(f"{name:8}", "  ".join(f"{key} {value:.3f}" for key, value in runs[name][-1].items()))
    medians = {
        name: {key: round(statistics.median(run[key] for run in taken), 3) for key in taken[0]}
        for name, taken in runs.items()
    }
    print(json.dumps(medians))


if __name__ == "__main__":
    main()

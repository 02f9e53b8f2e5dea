"""Times whole training steps of tlkit and of Anemoi, taking turns (`make bench-step`).

Anemoi builds the graph and the model and saves them; tlkit warm-starts from that file, so both train the same
model on the same graph and data. Each turn is a fresh process. A step runs from the end of one update to the
end of the next, reading included. Memory is the peak resident size of the training process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import synthetic

TLKIT = Path(__file__).resolve().parents[1] / "build" / "bin"
FORCINGS = ["lsm", "z", "insolation", "cos_latitude", "sin_latitude", "cos_longitude", "sin_longitude"]
LEVELS = [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
SURFACE = ["10u", "10v", "2d", "2t", "msl", "sp", "tp", "cp"]
VARIABLES = sorted(FORCINGS + SURFACE + [f"{name}_{level}" for name in "qtuvz" for level in LEVELS])
# Steps at the start of a turn that are not timed: they compile, and grow the heap.
WARM_UP = 2


@dataclass
class Case:
    """A model, a region of rows x columns at `step` degrees in the grid O<octahedral>, and mesh levels."""

    channels: int
    heads: int
    layers: int
    octahedral: int
    rows: int
    columns: int
    step: float
    levels: tuple[int, int]


CASES = {
    "narrow": Case(128, 8, 8, 48, 160, 184, 0.125, (4, 8)),
    "wide": Case(1024, 16, 4, 24, 88, 100, 0.125, (3, 8)),
}


@dataclass
class Turn:
    """What one process measured."""

    seconds: list[float]
    peak_bytes: int


def train_anemoi(case: Case, steps: int) -> None:
    """Runs in the child process, and writes the end time of each step."""
    import peer
    import pytorch_lightning as pl

    ends: list[float] = []

    class Timer(pl.Callback):  # type: ignore[misc]
        def on_train_batch_end(self, *_: Any) -> None:
            ends.append(time.perf_counter())

    settings = {
        "graph.nodes.hidden.node_builder.global_resolution": case.levels[0],
        "graph.nodes.hidden.node_builder.lam_resolution": case.levels[1],
        "graph.overwrite": False,
        "model.num_channels": case.channels,
        "model.processor.num_layers": case.layers,
        "model.processor.num_heads": case.heads,
        "model.encoders.0.mapper.num_heads": case.heads,
        "model.decoders.0.mapper.num_heads": case.heads,
        "training.max_steps": steps,
        # Only the first turn has to leave a checkpoint. It is written after the last timed step.
        "diagnostics.enable_checkpointing": not Path("anemoi").exists(),
        "diagnostics.checkpoint": {"every_n_train_steps": {"save_frequency": steps, "num_models_saved": 1}},
    }
    trainer = peer.trainer(settings, FORCINGS)
    trainer.callbacks.insert(0, Timer())
    trainer.train()
    Path("ends.json").write_text(json.dumps(ends))


def measure(command: list[str], folder: Path, threads: int) -> int:
    """Runs the command, and returns its peak resident bytes."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    with (folder / "log").open("w") as log:
        child = subprocess.Popen(
            command, cwd=folder, stdout=log, stderr=log, env={**environment, "OMP_NUM_THREADS": str(threads)}
        )
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed:\n{(folder / 'log').read_text()[-3000:]}")
    return usage.ru_maxrss * 1024


def timed(ends: list[float], peak_bytes: int) -> Turn:
    """From the end times of steps."""
    return Turn([b - a for a, b in zip(ends[WARM_UP - 1 :], ends[WARM_UP:], strict=False)], peak_bytes)


def anemoi_turn(name: str, folder: Path, steps: int, threads: int) -> Turn:
    """One process of Anemoi's trainer."""
    peak = measure(
        [sys.executable, str(Path(__file__).resolve()), "--child", name, "--steps", str(steps)],
        folder,
        threads,
    )
    return timed(json.loads((folder / "ends.json").read_text()), peak)


def base_of(folder: Path) -> str:
    """The checkpoint of Anemoi's first turn."""
    return str(next((folder / "anemoi").rglob("last.ckpt")))


def tlkit_turn(folder: Path, steps: int, threads: int) -> Turn:
    """One process of tl-warmstart."""
    with tempfile.TemporaryDirectory(dir=folder) as output:
        data = ["global=global.zarr", "domains.region.dataset=regional.zarr", f"output={output}"]
        training = [f"train.steps={steps + WARM_UP}", "train.batch=1", "device=cpu", f"threads={threads}"]
        peak = measure([str(TLKIT / "tl-warmstart"), base_of(folder), *data, *training], folder, threads)
        rows = [json.loads(line) for line in next(Path(output).glob("*/metrics.jsonl")).open()]
    if "the checkpoint's own" not in (folder / "log").read_text():
        sys.exit("tlkit did not use Anemoi's graph")
    return timed([row["timestamp"] / 1000 for row in rows if row["key"] == "lr-AdamW"], peak)


def prepare(case: Case, folder: Path, dates: int) -> None:
    """Writes the two datasets."""
    region = synthetic.rotated_box(45, 10, case.rows, case.columns, case.step)
    synthetic.write_dataset(folder / "regional.zarr", region, VARIABLES, dates)
    synthetic.write_dataset(folder / "global.zarr", synthetic.octahedral(case.octahedral), VARIABLES, dates)


def compare(name: str, folder: Path, rounds: int, steps: int, threads: int) -> dict[str, float]:
    """Prints one case, and returns its figures."""
    if not (folder / "global.zarr").exists():
        prepare(CASES[name], folder, steps + WARM_UP + 3)
    turns: dict[str, list[Turn]] = {"anemoi": [], "tlkit": []}
    for _ in range(rounds):
        turns["anemoi"].append(anemoi_turn(name, folder, steps, threads))
        turns["tlkit"].append(tlkit_turn(folder, steps, threads))
    described = subprocess.check_output([TLKIT / "tl-inspect", base_of(folder), "--json"])
    graph = json.loads(described)["graph"]
    print(f"{name}: {graph['points']} points, {graph['mesh_nodes']} mesh nodes, {len(VARIABLES)} variables")
    figures: dict[str, float] = {}
    for tool, taken in turns.items():
        seconds = [step for turn in taken for step in turn.seconds]
        median = figures[f"{tool}_seconds"] = statistics.median(seconds)
        # Anemoi's first turn also builds the graph and saves, so each tool is credited with its least peak.
        peak = figures[f"{tool}_mib"] = min(turn.peak_bytes for turn in taken) / 2**20
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"  {tool:7} {median:6.2f} s/step ({spread} over {len(seconds)})  {peak:6.0f} MiB", flush=True)
    ratios = {
        "speedup": figures["anemoi_seconds"] / figures["tlkit_seconds"],
        "memory_ratio": figures["tlkit_mib"] / figures["anemoi_mib"],
    }
    return {key: round(value, 3) for key, value in {**ratios, **figures}.items()}


def main() -> None:
    """Compares the cases, and ends with one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--rounds", type=int, default=2, help="turns of each tool")
    parser.add_argument("--steps", type=int, default=3, help="timed steps in a turn")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        train_anemoi(CASES[args.child], args.steps + WARM_UP)
        return
    ours = subprocess.check_output([TLKIT / "tl-train", "--version"], text=True).strip()
    theirs = f"anemoi-training {version('anemoi-training')} on torch {version('torch')}"
    print(f"{theirs}; {ours}; {args.threads} threads")
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.cases:
            folder = (args.keep or Path(scratch)).resolve() / name
            folder.mkdir(parents=True, exist_ok=True)
            results[name] = compare(name, folder, args.rounds, args.steps, args.threads)
    print(json.dumps(results))


if __name__ == "__main__":
    main()

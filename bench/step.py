"""Times whole training steps of tlkit and of Anemoi, taking turns (`make bench-step`).

Anemoi builds the graph and the model and saves them; tlkit warm-starts from that file, so both train the same
model on the same graph and data. Each turn is a fresh process. A step runs from the end of one update to the
end of the next, reading included. Memory is the peak resident size of the training process.

The tools are compared in fp32 with their defaults, and each with the fastest of its settings. For Anemoi
those have no recomputation and no chunks. For both they include bf16 if the processor has such instructions.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import synthetic
import tlkit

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
    members: int = 1
    gnn: bool = False  # otherwise a graph transformer
    limited: bool = False  # Anemoi's preset for a limited area, whose mesh has only the finer level


CASES = {
    "narrow": Case(128, 8, 8, 48, 160, 184, 0.125, (4, 8)),
    "wide": Case(1024, 16, 4, 24, 88, 100, 0.125, (3, 8)),
    "ensemble": Case(128, 8, 8, 48, 160, 184, 0.125, (4, 8), members=4),
    "gnn": Case(512, 0, 8, 24, 88, 100, 0.125, (3, 8), gnn=True),
    "narrow_gnn": Case(128, 0, 8, 48, 160, 184, 0.125, (4, 8), gnn=True),
    "limited": Case(128, 8, 8, 96, 160, 184, 0.125, (8, 8), limited=True),
}


@dataclass
class Turn:
    """What one process measured."""

    seconds: list[float]
    peak_bytes: int


def train_anemoi(case: Case, args: argparse.Namespace) -> None:
    """Runs in the child process, and writes the end time of each step."""
    import peer
    import pytorch_lightning as pl
    import torch

    steps = args.steps + WARM_UP

    ends: list[float] = []

    class Timer(pl.Callback):  # type: ignore[misc]
        def on_train_batch_end(self, *_: Any) -> None:
            if args.device == "cuda":
                torch.cuda.synchronize()
            ends.append(time.perf_counter())

    mesh = {"global_resolution": case.levels[0], "lam_resolution": case.levels[1]}
    if case.limited:
        mesh = {"resolution": case.levels[1]}
    settings: dict[str, Any] = {
        **(peer.gnn() if case.gnn else {}),
        **{f"graph.nodes.hidden.node_builder.{key}": level for key, level in mesh.items()},
        "graph.overwrite": False,
        "model.num_channels": case.channels,
        "model.processor.num_layers": case.layers,
        "training.max_steps": steps,
        # Only the first turn has to leave a checkpoint. It is written after the last timed step.
        "diagnostics.enable_checkpointing": not Path("anemoi").exists(),
        "diagnostics.checkpoint": {"every_n_train_steps": {"save_frequency": steps, "num_models_saved": 1}},
    }
    for part in ("processor", "encoders.0.mapper", "decoders.0.mapper"):
        if args.fastest:
            settings.update({f"model.{part}.gradient_checkpointing": False, f"model.{part}.num_chunks": 1})
        if not case.gnn:
            settings[f"model.{part}.num_heads"] = case.heads
        if not case.gnn and args.device == "cuda":
            settings[f"model.{part}.graph_attention_backend"] = "triton"
    settings["system.hardware.accelerator"] = args.device
    if args.bf16 or args.device == "cuda":
        settings["training.precision"] = "bf16-mixed"
    if case.members > 1:
        settings |= peer.ensemble(case.members)
    trainer = peer.trainer(settings, FORCINGS, limited=case.limited)
    trainer.callbacks.insert(0, Timer())
    trainer.train()
    free, total = torch.cuda.mem_get_info() if args.device == "cuda" else (0, 0)
    Path("ends.json").write_text(json.dumps({"ends": ends, "gpu_bytes": total - free}))


def measure(command: list[str], folder: Path, threads: int) -> int:
    """Runs the command, and returns its peak resident bytes."""
    with (folder / "log").open("w") as log:
        child = subprocess.Popen(
            command,
            cwd=folder,
            stdout=log,
            stderr=log,
            env={**tlkit.environment(), "OMP_NUM_THREADS": str(threads)},
        )
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed:\n{(folder / 'log').read_text()[-3000:]}")
    return usage.ru_maxrss * 1024


def timed(ends: list[float], peak_bytes: int) -> Turn:
    """From the end times of steps."""
    return Turn([b - a for a, b in zip(ends[WARM_UP - 1 :], ends[WARM_UP:], strict=False)], peak_bytes)


def anemoi_turn(name: str, folder: Path, args: argparse.Namespace, *switches: str) -> Turn:
    """One process of Anemoi's trainer. With --fastest it recomputes nothing, and has one chunk."""
    options = ["--child", name, f"--steps={args.steps}", f"--device={args.device}", *switches]
    peak = measure([sys.executable, str(Path(__file__).resolve()), *options], folder, args.threads)
    written = json.loads((folder / "ends.json").read_text())
    return timed(written["ends"], written["gpu_bytes"] or peak)


def base_of(folder: Path) -> str:
    """The checkpoint of Anemoi's first turn."""
    return str(next((folder / "anemoi").rglob("last.ckpt")))


def settings_of(folder: Path, args: argparse.Namespace, bf16: bool = False) -> list[str]:
    """For tl-warmstart and tl-plan."""
    data = [base_of(folder), "global=global.zarr", "domains.region.dataset=regional.zarr"]
    machine = [
        f"device={args.device}",
        f"precision={'bf16' if bf16 or args.device == 'cuda' else 'fp32'}",
        f"threads={args.threads}",
    ]
    return [*data, *machine, f"train.steps={args.steps + WARM_UP}", "train.batch=1"]


def tlkit_turn(folder: Path, args: argparse.Namespace, limit: str = "auto", bf16: bool = False) -> Turn:
    """One process of tl-warmstart."""
    with tempfile.TemporaryDirectory(dir=folder) as output:
        run = tlkit.run(
            "warmstart",
            [*settings_of(folder, args, bf16), f"output={output}", f"train.memory_limit={limit}"],
            folder,
        )
        ends = [row["timestamp"] / 1000 for row in tlkit.rows(run["folder"]) if row["key"] == "lr-AdamW"]
    if "the checkpoint's own" not in run["log"]:
        sys.exit("tlkit did not use Anemoi's graph")
    return timed(ends, run["peak_bytes"])


def product_rate(args: argparse.Namespace) -> float:
    """Operations a second: the median of PyTorch's products of square matrices, its best shape."""
    import torch

    torch.set_num_threads(args.threads)
    size, kind = (2048, torch.float32) if args.device == "cpu" else (16384, torch.bfloat16)
    a, seconds = torch.randn(size, size, dtype=kind, device=args.device), []
    for _ in range(25):
        began = time.perf_counter()
        (a @ a)[0, 0].item()
        seconds.append(time.perf_counter() - began)
    return 2 * size**3 / statistics.median(seconds)


def prepare(case: Case, folder: Path, dates: int) -> None:
    """Writes the two datasets."""
    region = synthetic.rotated_box(45, 10, case.rows, case.columns, case.step)
    synthetic.write_dataset(folder / "regional.zarr", region, VARIABLES, dates)
    synthetic.write_dataset(folder / "global.zarr", synthetic.octahedral(case.octahedral), VARIABLES, dates)


def has_bf16(args: argparse.Namespace) -> bool:
    """Whether bf16 is a further choice. A GPU has it anyway, and a processor may lack instructions for it."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return args.device == "cpu" and bool(flags & {"avx512_bf16", "amx_bf16", "bf16"})


def take_turns(
    name: str, folder: Path, args: argparse.Namespace
) -> tuple[dict[str, list[Turn]], list[float]]:
    """By the tool and its settings; and the rates of PyTorch's products in between."""
    turns: dict[str, list[Turn]] = defaultdict(list)
    rates = []
    for _ in range(args.rounds):
        if not args.best_only:
            turns["anemoi"].append(anemoi_turn(name, folder, args))
            with ProcessPoolExecutor(1) as apart:
                rates.append(apart.submit(product_rate, args).result())
        if has_bf16(args):
            turns["anemoi_bf16"].append(anemoi_turn(name, folder, args, "--fastest", "--bf16"))
            turns["tlkit_bf16"].append(tlkit_turn(folder, args, bf16=True))
        elif args.best_only:
            turns["anemoi_fastest"].append(anemoi_turn(name, folder, args, "--fastest"))
        turns["tlkit"].append(tlkit_turn(folder, args))
    return turns, rates


def summarise(turns: dict[str, list[Turn]]) -> dict[str, float]:
    """Prints a line for each tool and settings, and returns their figures."""
    figures: dict[str, float] = {}
    for tool, taken in turns.items():
        seconds = [step for turn in taken for step in turn.seconds]
        median = figures[f"{tool}_seconds"] = statistics.median(seconds)
        # Anemoi's first turn also builds the graph and saves, so each tool is credited with its least peak.
        peak = figures[f"{tool}_mib"] = min(turn.peak_bytes for turn in taken) / 2**20
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"  {tool:15} {median:6.2f} s/step ({spread} over {len(seconds)})  {peak:6.0f} MiB", flush=True)
    return figures


def compare(name: str, folder: Path, args: argparse.Namespace) -> dict[str, float]:
    """Prints one case, and returns its figures."""
    if not (folder / "global.zarr").exists():
        prepare(CASES[name], folder, args.steps + WARM_UP + 3)
    turns, rates = take_turns(name, folder, args)
    plan = tlkit.run("plan", settings_of(folder, args), folder)
    if not args.best_only:
        turns["anemoi_fastest"] = [anemoi_turn(name, folder, args, "--fastest")]
        turns["tlkit_leanest"] = [tlkit_turn(folder, args, f"{plan['leanest']['peak_bytes']}B")]
    graph = plan["graphs"][0]
    print(f"{name}: {graph['points']} points, {graph['mesh_nodes']} mesh nodes, {len(VARIABLES)} variables")
    figures = summarise(turns)

    theirs, ours = (
        min((tool for tool in turns if tool.startswith(prefix)), key=lambda tool: figures[f"{tool}_seconds"])
        for prefix in ("anemoi", "tlkit")
    )
    ratios = {
        "best_against_best": figures[f"{theirs}_seconds"] / figures[f"{ours}_seconds"],
        "best_memory_ratio": figures[f"{ours}_mib"] / figures[f"{theirs}_mib"],
    }
    if not args.best_only:
        figures["products_seconds"] = plan["fastest"]["operations"] / statistics.mean(rates)
        ratios |= {
            "speedup": figures["anemoi_seconds"] / figures["tlkit_seconds"],
            "memory_ratio": figures["tlkit_mib"] / figures["anemoi_mib"],
            "speedup_over_fastest": figures["anemoi_fastest_seconds"] / figures["tlkit_seconds"],
            "over_products": figures["tlkit_seconds"] / figures["products_seconds"],
            "leanest_memory_ratio": figures["tlkit_leanest_mib"] / figures["anemoi_mib"],
        }
    return {key: round(value, 3) for key, value in {**ratios, **figures}.items()}


def main() -> None:
    """Compares the cases, and ends with one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--rounds", type=int, default=2, help="turns of each tool")
    parser.add_argument("--steps", type=int, default=3, help="timed steps in a turn")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cpu", help="cuda is in bf16, with Triton"
    )
    parser.add_argument(
        "--best-only",
        action="store_true",
        help="leave out the settings that are slower, such as Anemoi's defaults",
    )
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    parser.add_argument("--fastest", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--bf16", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        train_anemoi(CASES[args.child], args)
        return
    ours = subprocess.check_output([tlkit.BIN / "tl-train", "--version"], text=True).strip()
    theirs = f"anemoi-training {version('anemoi-training')} on torch {version('torch')}"
    print(f"{theirs}; {ours}; {args.threads} threads")
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.cases:
            folder = (args.keep or Path(scratch)).resolve() / name
            folder.mkdir(parents=True, exist_ok=True)
            results[name] = compare(name, folder, args)
    print(json.dumps(results))


if __name__ == "__main__":
    main()

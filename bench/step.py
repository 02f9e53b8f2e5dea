"""Times whole training steps of tlkit and of Anemoi, taking turns (`make bench-step`).

Anemoi builds the graph and the model and saves them; tlkit warm-starts from that file, so both train the same
model on the same graph and data. Each turn is a fresh process. A step runs from the end of one update to the
end of the next, reading included. Memory is the peak resident size of the training process.

`best_against_best` compares the fastest turn of each tool, over the settings of step_cases.py and both
precisions. `speedup` compares their defaults, in fp32. A step of a forecast is Anemoi's network alone,
against all that a further step costs tl-forecast, writing included.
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
from itertools import pairwise
from pathlib import Path

import synthetic
import tlkit
from step_cases import CASES, SETTINGS, VARIABLES, WARM_UP, Case

HERE = Path(__file__).resolve().parent


@dataclass
class Turn:
    """What one process measured: the seconds of each step of training, and of a step of a forecast."""

    seconds: list[float]
    forecast_seconds: float
    peak_bytes: int


def durations(ends: list[float]) -> list[float]:
    """Of the timed steps, from the times at which all steps ended."""
    return [later - earlier for earlier, later in pairwise(ends[WARM_UP - 1 :])]


def anemoi_turn(name: str, settings: str, folder: Path, args: argparse.Namespace) -> Turn:
    """One process of Anemoi's trainer."""
    command = [sys.executable, str(HERE / "step_anemoi.py"), name, settings, str(args.steps), args.device]
    usage = tlkit.measure(command, folder, args.threads)
    times = json.loads((folder / "times.json").read_text())
    forecast_seconds = statistics.median(durations(times["forecast"]))
    return Turn(durations(times["training"]), forecast_seconds, times["gpu_bytes"] or usage.peak_bytes)


def base_and_machine(folder: Path, args: argparse.Namespace, bf16: bool) -> list[str]:
    """For any command: the checkpoint of Anemoi's first turn, its data, and where it runs."""
    region = ["domains.region.dataset=regional.zarr"] if (folder / "regional.zarr").exists() else []
    return [
        str(next((folder / "anemoi").rglob("last.ckpt"))),
        "global=global.zarr",
        *region,
        f"device={args.device}",
        f"precision={'bf16' if bf16 or args.device == 'cuda' else 'fp32'}",
        f"threads={args.threads}",
    ]


def training(folder: Path, args: argparse.Namespace, bf16: bool = False) -> list[str]:
    """For tl-warmstart and tl-plan. Like Anemoi's, each step is one sample and one step ahead."""
    steps = [f"train.steps={args.steps + WARM_UP}", "train.batch=1", "train.rollout=1", "train.lr=1e-4"]
    return [*base_and_machine(folder, args, bf16), *steps]


def tlkit_forecast_step(case: Case, folder: Path, args: argparse.Namespace, bf16: bool) -> float:
    """The difference between a longer and a shorter forecast, for each step."""
    command = [str(tlkit.BIN / "tl-forecast"), *base_and_machine(folder, args, bf16)]
    command += ["--date=2020-01-01T06", "--output=forecast.nc"]
    command += [f"--members={case.members}"] if case.members > 1 else []
    further: int = args.steps + WARM_UP
    shorter, longer = (
        tlkit.measure([*command, f"--steps={steps}"], folder, args.threads).seconds
        for steps in (1, 1 + further)
    )
    return (longer - shorter) / further


def tlkit_turn(case: Case, folder: Path, args: argparse.Namespace, bf16: bool, limit: str = "auto") -> Turn:
    """One process of tl-warmstart, and two of tl-forecast."""
    with tempfile.TemporaryDirectory(dir=folder) as output:
        words = [*training(folder, args, bf16), f"output={output}", f"train.memory_limit={limit}"]
        run = tlkit.run("warmstart", words, folder)
        ends = [row["timestamp"] / 1000 for row in tlkit.rows(run["folder"]) if row["key"] == "lr-AdamW"]
    if "the checkpoint's own" not in run["log"]:
        sys.exit("tlkit did not use Anemoi's graph")
    return Turn(durations(ends), tlkit_forecast_step(case, folder, args, bf16), run["peak_bytes"])


def product_rate(args: argparse.Namespace, bf16: bool) -> float:
    """Operations a second: the median of PyTorch's products of square matrices, its best shape."""
    import torch

    torch.set_num_threads(args.threads)
    size = 2048 if args.device == "cpu" else 16384
    kind = torch.bfloat16 if bf16 or args.device == "cuda" else torch.float32
    a, seconds = torch.randn(size, size, dtype=kind, device=args.device), []
    for _ in range(25):
        began = time.perf_counter()
        (a @ a)[0, 0].item()
        seconds.append(time.perf_counter() - began)
    return 2 * size**3 / statistics.median(seconds)


def measure_rates(folder: Path, args: argparse.Namespace) -> dict[str, float]:
    """Operations a second of PyTorch's products in fp32, and the peak for each turn of tlkit.

    The peak is that of the registers, unless PyTorch exceeds it, as it does with AMX or on a GPU.
    """
    compile_peak = ["cc", "-O3", "-march=native", "-ffp-contract=fast", str(HERE / "peak.c"), "-o", "peak"]
    subprocess.run(compile_peak, cwd=folder, check=True)
    registers = [args.threads * float(rate) for rate in subprocess.check_output(folder / "peak").split()]
    with ProcessPoolExecutor(1) as apart:
        fp32, bf16 = apart.map(product_rate, [args] * 2, [False, has_bf16(args)])
    return {"products": fp32, "tlkit": max(registers[0], fp32), "tlkit_bf16": max(registers[-1], bf16)}


def prepare(case: Case, folder: Path, dates: int) -> None:
    """Writes the datasets."""
    if case.rows:
        region = synthetic.rotated_box(45, 10, case.rows, case.columns, case.step)
        synthetic.write_dataset(folder / "regional.zarr", region, VARIABLES, dates)
    synthetic.write_dataset(folder / "global.zarr", synthetic.octahedral(case.octahedral), VARIABLES, dates)


def has_bf16(args: argparse.Namespace) -> bool:
    """Whether bf16 is a further choice. A GPU has it anyway, and a processor may lack instructions for it."""
    return args.device == "cpu" and tlkit.has_bf16()


def settings_to_try(args: argparse.Namespace) -> list[str]:
    """Anemoi's. The candidates for its best are those in the faster precision, without recomputation."""
    if args.settings:
        return list(args.settings)
    possible = [name for name, settings in SETTINGS.items() if has_bf16(args) or not settings.bf16]
    if not args.best_only:
        return possible
    return [n for n in possible if SETTINGS[n].bf16 == has_bf16(args) and not SETTINGS[n].recomputes]


def take_turns(name: str, folder: Path, args: argparse.Namespace) -> dict[str, list[Turn]]:
    """By the tool and its settings."""
    turns: dict[str, list[Turn]] = defaultdict(list)
    for _ in range(args.rounds):
        for settings in settings_to_try(args):
            turns[settings].append(anemoi_turn(name, settings, folder, args))
        if has_bf16(args):
            turns["tlkit_bf16"].append(tlkit_turn(CASES[name], folder, args, bf16=True))
        turns["tlkit"].append(tlkit_turn(CASES[name], folder, args, bf16=False))
    return turns


def summarise(turns: dict[str, list[Turn]]) -> dict[str, float]:
    """Prints a line for each tool and settings, and returns their figures."""
    figures: dict[str, float] = {}
    for tool, taken in turns.items():
        seconds = [step for turn in taken for step in turn.seconds]
        median = figures[f"{tool}_seconds"] = statistics.median(seconds)
        forecast = figures[f"{tool}_forecast_seconds"] = statistics.median(t.forecast_seconds for t in taken)
        # Anemoi's first turn also builds the graph and saves, so each tool is credited with its least peak.
        peak = figures[f"{tool}_mib"] = min(turn.peak_bytes for turn in taken) / 2**20
        spread = f"{min(seconds):.2f} to {max(seconds):.2f} over {len(seconds)}"
        print(f"  {tool:21} {median:6.2f} s/step ({spread})  {peak:6.0f} MiB  forecast {forecast:.2f} s/step")
    return figures


def fastest(prefix: str, figure: str, figures: dict[str, float]) -> str:
    """The settings of a tool that have the least of a figure."""
    tools = [*SETTINGS] if prefix == "anemoi" else ["tlkit", "tlkit_bf16"]
    return min((t for t in tools if f"{t}_{figure}" in figures), key=lambda t: figures[f"{t}_{figure}"])


def ratios_of(figures: dict[str, float]) -> dict[str, float]:
    """Those for which both turns were taken."""
    theirs, ours = (fastest(tool, "seconds", figures) for tool in ("anemoi", "tlkit"))
    pairs = {
        "best_against_best": (f"{theirs}_seconds", f"{ours}_seconds"),
        "best_memory_ratio": (f"{ours}_mib", f"{theirs}_mib"),
        "forecast_best_against_best": tuple(
            f"{fastest(tool, 'forecast_seconds', figures)}_forecast_seconds" for tool in ("anemoi", "tlkit")
        ),
        "speedup": ("anemoi_seconds", "tlkit_seconds"),
        "memory_ratio": ("tlkit_mib", "anemoi_mib"),
        "speedup_over_fastest": ("anemoi_fastest_seconds", "tlkit_seconds"),
        "over_products": ("tlkit_seconds", "products_seconds"),
        "leanest_memory_ratio": ("tlkit_leanest_mib", "anemoi_mib"),
    }
    return {name: figures[a] / figures[b] for name, (a, b) in pairs.items() if a in figures and b in figures}


def compare(name: str, folder: Path, rates: dict[str, float], args: argparse.Namespace) -> dict[str, float]:
    """Prints one case, and returns its figures."""
    if not (folder / "global.zarr").exists():
        prepare(CASES[name], folder, args.steps + WARM_UP + 3)
    turns = take_turns(name, folder, args)
    plan = tlkit.run("plan", training(folder, args), folder)
    if not args.best_only:
        limit = f"{plan['leanest']['peak_bytes']}B"
        turns["tlkit_leanest"] = [tlkit_turn(CASES[name], folder, args, bf16=False, limit=limit)]

    graph = plan["graphs"][0]
    print(f"{name}: {graph['points']} points, {graph['mesh_nodes']} mesh nodes, {len(VARIABLES)} variables")
    figures = summarise(turns)
    operations, ours = plan["fastest"]["operations"], fastest("tlkit", "seconds", figures)
    figures["products_seconds"] = operations / rates["products"]
    figures["share_of_peak"] = operations / rates[ours] / figures[f"{ours}_seconds"]
    figures = ratios_of(figures) | figures
    print(
        f"  best against best {figures['best_against_best']:.2f}, "
        f"at {figures['share_of_peak']:.0%} of the peak of {rates[ours] / 1e9:.0f} GFLOP/s",
        flush=True,
    )
    return {key: round(value, 3) for key, value in figures.items()}


def main() -> None:
    """Compares the cases, and ends with one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--rounds", type=int, default=2, help="turns of each tool and settings")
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
    parser.add_argument("--settings", nargs="+", choices=list(SETTINGS), help="try only these of Anemoi's")
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    args = parser.parse_args()

    ours = subprocess.check_output([tlkit.BIN / "tl-train", "--version"], text=True).strip()
    theirs = f"anemoi-training {version('anemoi-training')} on torch {version('torch')}"
    print(f"{theirs}; {ours}; {args.threads} threads")
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        rates = measure_rates(Path(scratch), args)
        for name in args.cases:
            folder = (args.keep or Path(scratch)).resolve() / name
            folder.mkdir(parents=True, exist_ok=True)
            results[name] = compare(name, folder, rates, args)
    print(json.dumps(results))


if __name__ == "__main__":
    main()

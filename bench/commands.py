"""Times every command as a whole process, in turn with its peer if it has one (`make bench-commands`).

Each case has a small input and one of production size, and checks that both tools gave the same result.
Times are medians over the rounds, start-up included. Inputs have just been written, so they are mostly in
the page cache. Memory is the peak resident size of the largest process.
"""

import argparse
import importlib
import json
import os
import pkgutil
import shutil
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import command_cases
import tlkit
from command_cases import Bench, Trial

Case = Callable[[Bench], Trial]
HEADER = (
    f"{'case':22} {'size':5} {'seconds':>8} {'CPU s':>7} {'MiB':>6}  "
    f"{'peer s':>8} {'CPU s':>7} {'MiB':>6} {'ratio':>6}  input; peer"
)


def all_cases() -> dict[str, Case]:
    """From every module of command_cases."""
    cases: dict[str, Case] = {}
    for module in pkgutil.iter_modules(command_cases.__path__):
        cases |= getattr(importlib.import_module(f"command_cases.{module.name}"), "CASES", {})
    return cases


def fresh(folder: Path, trial: Trial) -> Path:
    """The folder, ready for a turn."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    trial.before(folder)
    return folder


def summarise(tool: str, turns: list[tlkit.Usage]) -> dict[str, float]:
    """One tool's figures."""
    return {
        f"{tool}_seconds": statistics.median(turn.seconds for turn in turns),
        f"{tool}_processor_seconds": statistics.median(turn.processor_seconds for turn in turns),
        f"{tool}_mib": max(turn.peak_bytes for turn in turns) / 2**20,
    }


def take_turns(trial: Trial, folder: Path, args: argparse.Namespace) -> dict[str, float]:
    """Runs the rounds and checks the last. The ratio is the peer's time over ours."""
    with_peer = bool(trial.theirs) and not args.no_peers
    ours, theirs = [], []
    for _ in range(args.rounds):
        if with_peer:
            theirs.append(
                tlkit.measure(trial.theirs, fresh(folder / "peer", trial), args.threads, trial.variables)
            )
        ours.append(
            tlkit.measure(trial.ours, fresh(folder / "tlkit", trial), args.threads, status=trial.status)
        )
    trial.check(folder / "tlkit", folder / "peer" if with_peer else None)

    figures = summarise("tlkit", ours)
    if with_peer:
        figures |= summarise("peer", theirs)
        figures["ratio"] = figures["peer_seconds"] / figures["tlkit_seconds"]
        figures["memory_ratio"] = figures["tlkit_mib"] / figures["peer_mib"]
    return {key: round(value, 3) for key, value in figures.items()}


def print_row(name: str, size: str, trial: Trial, figures: dict[str, float]) -> None:
    """One line under HEADER."""

    def columns(tool: str) -> str:
        seconds, processor, mib = (
            figures[f"{tool}_{key}"] for key in ("seconds", "processor_seconds", "mib")
        )
        return f"{seconds:8.2f} {processor:7.2f} {mib:6.0f}"

    peer, note = "", trial.input
    if "ratio" in figures:
        peer, note = f"{columns('peer')} {figures['ratio']:6.1f}", f"{trial.input}; {trial.peer}"
    print(f"{name:22} {size:5} {columns('tlkit')}  {peer:30}  {note}", flush=True)


def arguments(cases: dict[str, Case]) -> argparse.Namespace:
    """The options."""
    names = sorted({*cases, *(name.partition("-")[0] for name in cases)})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=names, default=names, help="or all of a command")
    parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--rounds", type=int, default=1, help="turns of each tool")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--no-peers", action="store_true", help="time tlkit alone")
    parser.add_argument("--keep", type=Path, help="work in this folder, reuse its inputs, and leave it")
    parser.add_argument("--bin", type=Path, default=tlkit.BIN, help="the folder of the commands to time")
    return parser.parse_args()


def main() -> None:
    """Prints a table, and ends with one line of JSON."""
    cases = all_cases()
    args = arguments(cases)
    tlkit.BIN = args.bin.resolve()
    results: dict[str, dict[str, dict[str, float]]] = {}
    print(HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        root = (args.keep or Path(scratch)).resolve()
        for name, case in cases.items():
            if not {name, name.partition("-")[0]} & set(args.cases):
                continue
            for size in args.sizes:
                inputs = root / "inputs" / case.__module__.rpartition(".")[2] / size
                inputs.mkdir(parents=True, exist_ok=True)
                trial = case(Bench(large=size == "large", inputs=inputs, threads=args.threads))
                figures = results.setdefault(name, {})[size] = take_turns(trial, root / name / size, args)
                print_row(name, size, trial, figures)
                if not args.keep:
                    shutil.rmtree(root / name / size)
    print(json.dumps(results))


if __name__ == "__main__":
    main()

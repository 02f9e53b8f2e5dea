"""Runs tlkit's commands for the benchmarks, and measures whole processes."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / "build" / "bin"
# Linux counts the memory of a parent into the peak of its child, so a small process starts the command.
STARTER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
with open("usage", "w") as file:
    print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Usage:
    """Of a process and the children that it waited for. The peak is that of the largest of them."""

    seconds: float
    processor_seconds: float
    peak_bytes: int


def environment() -> dict[str, str]:
    """Without the user's MLflow server."""
    return {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}


def run(command: str, words: list[str], folder: Path, launcher: tuple[str, ...] = ()) -> dict[str, Any]:
    """The command's JSON, with its standard error under "log"."""
    line = [*launcher, str(BIN / f"tl-{command}"), *words, "--json"]
    done = subprocess.run(line, cwd=folder, env=environment(), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"tl-{command} failed:\n{done.stderr[-3000:]}")
    return {**json.loads(done.stdout), "log": done.stderr}


def measure(
    command: Sequence[str | Path],
    folder: Path,
    threads: int,
    variables: dict[str, str] | None = None,
    status: int = 0,
) -> Usage:
    """Runs a command that must end with `status` in `folder`, where it leaves the files stdout and stderr."""
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", STARTER, *command],
            cwd=folder,
            stdout=stdout,
            stderr=stderr,
            env={**environment(), "OMP_NUM_THREADS": str(threads), **(variables or {})},
            check=False,
        )
    if done.returncode != status:
        sys.exit(f"{command[0]} ended with {done.returncode}:\n{(folder / 'stderr').read_text()[-3000:]}")
    seconds, processor_seconds, peak_bytes = (folder / "usage").read_text().split()
    return Usage(float(seconds), float(processor_seconds), int(peak_bytes))


def has_bf16() -> bool:
    """Whether the processor has instructions for products in bf16."""
    return bool(set(Path("/proc/cpuinfo").read_text().split()) & {"avx512_bf16", "amx_bf16", "bf16"})


def rows(run_folder: Path | str) -> list[dict[str, Any]]:
    """The whole lines of a run's journal."""
    return [json.loads(line) for line in Path(run_folder, "metrics.jsonl").read_text().split("\n")[:-1]]


def values(run_folder: Path | str, key: str) -> list[float]:
    """One metric, step by step."""
    return [row["value"] for row in rows(run_folder) if row["key"] == key]

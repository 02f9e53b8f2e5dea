"""Runs tlkit's commands for the benchmarks."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / "build" / "bin"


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


def rows(run_folder: Path | str) -> list[dict[str, Any]]:
    """The whole lines of a run's journal."""
    return [json.loads(line) for line in Path(run_folder, "metrics.jsonl").read_text().split("\n")[:-1]]


def values(run_folder: Path | str, key: str) -> list[float]:
    """One metric, step by step."""
    return [row["value"] for row in rows(run_folder) if row["key"] == key]

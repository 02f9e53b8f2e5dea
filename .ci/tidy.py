"""Runs clang-tidy once on each C and C++ file of a build, which compiles most of them several times."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def tidy(database: str, file: str) -> bool:
    """Whether the file is clean."""
    # The environment's compiler looks in its own include folder unasked, so the build does not name it.
    include = f"--extra-arg=-idirafter{ROOT}/.env/include"
    command = [str(ROOT / ".lint/bin/clang-tidy"), "--quiet", include, "-p", database, file]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def cost(file: str) -> tuple[bool, int]:
    """Orders files by their likely time, so that no slow one is left to run alone at the end."""
    return file.endswith(".cpp"), Path(file).stat().st_size


def main() -> None:
    """Takes the path of compile_commands.json."""
    entries = reversed(json.loads(Path(sys.argv[1]).read_text()))
    # What nvcc compiles is compiled as C too, for the emulator.
    commands = {entry["file"]: entry for entry in entries if "nvcc" not in entry["command"].split()[0]}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        Path(folder, "compile_commands.json").write_text(json.dumps(list(commands.values())))
        clean = list(pool.map(lambda file: tidy(folder, file), sorted(commands, key=cost, reverse=True)))
    print(f"clang-tidy: {sum(clean)} of {len(clean)} files are clean")
    sys.exit(0 if all(clean) else 1)


if __name__ == "__main__":
    main()

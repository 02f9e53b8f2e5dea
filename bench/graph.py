"""Times tl-graph and anemoi-graphs on regions of up to 10 million points (`make bench-graph`).

The trials are those of `make bench-commands`. A case is named by its millions of regional points.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import tlkit
from command_cases import Bench, Command
from command_cases.graph import stretched

# Rows and columns, their spacing in km, and the mesh levels.
CASES = {
    "0.1": (316, 8.0, (5, 8)),
    "1": (1000, 2.5, (7, 10)),
    "10": (3162, 0.79, (7, 12)),
}


def measure(command: Command, bench: Bench, seconds: int, gib: int) -> dict[str, float] | None:
    """None if it runs out of time or memory."""
    limits = ["prlimit", f"--data={gib << 30}", "timeout", "-s", "KILL", "--foreground", str(seconds)]
    try:
        usage = tlkit.measure([*limits, *command], bench.inputs, bench.threads)
    except SystemExit as failure:
        print(f"  stopped: {str(failure)[-200:]!r}")
        return None
    return {"seconds": round(usage.seconds, 1), "gib": round(usage.peak_bytes / 2**30, 2)}


def main() -> None:
    """Prints each case, and ends with one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--anemoi", nargs="*", choices=list(CASES), default=["0.1", "1"], help="its cases")
    parser.add_argument("--seconds", type=int, default=600, help="limit on one build")
    parser.add_argument("--gib", type=int, default=20, help="limit on one build")
    args = parser.parse_args()
    results = {}
    for name in args.cases:
        side, km, levels = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(large=True, inputs=Path(folder), threads=len(os.sched_getaffinity(0)))
            trial = stretched(bench, 364, (side, side), km, levels)
            commands = {"tlkit": trial.ours, **({"anemoi": trial.theirs} if name in args.anemoi else {})}
            results[name] = {
                tool: measure(command, bench, args.seconds, args.gib) for tool, command in commands.items()
            }
        print(f"{name} million points, levels {levels}: {results[name]}", flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main()

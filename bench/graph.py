"""Times tl-graph and anemoi-graphs from the datasets to a saved stretched graph (`make bench-graph`).

The globe is O364, which has as many points as N320. A case is named by its millions of regional points.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import synthetic
import tlkit

# Rows and columns, their spacing in km, and the mesh levels.
CASES = {
    "0.1": (316, 8.0, (5, 8)),
    "1": (1000, 2.5, (7, 10)),
    "10": (3162, 0.79, (7, 12)),
}


def build_with_anemoi(levels: tuple[int, int]) -> None:
    """Runs in the child process, with Anemoi's stock recipe."""
    import peer
    from anemoi.graphs.create import GraphCreator

    builder = "graph.nodes.hidden.node_builder"
    config = peer.configure(
        {f"{builder}.global_resolution": levels[0], f"{builder}.lam_resolution": levels[1]}, []
    )
    GraphCreator(config.graph).create(save_path=Path("graph.pt"), overwrite=True)


def measure(command: list[str], folder: Path, seconds: int, gib: int) -> dict[str, float] | None:
    """None if it runs out of time or memory."""
    began = time.perf_counter()
    with (folder / "log").open("w") as log:
        child = subprocess.Popen(
            ["timeout", "-s", "KILL", "--foreground", str(seconds), *command],
            cwd=folder,
            stdout=log,
            stderr=log,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (gib << 30, gib << 30)),
        )
        _, status, usage = os.wait4(child.pid, 0)
    took = time.perf_counter() - began
    if status != 0:
        last = (folder / "log").read_text()[-200:]
        print(f"  stopped after {took:.0f} s at {usage.ru_maxrss / 2**20:.1f} GiB: {last!r}")
        return None
    return {"seconds": round(took, 1), "gib": round(usage.ru_maxrss / 2**20, 2)}


def prepare(name: str) -> None:
    """Runs in a child process, whose peak memory then counts for nobody."""
    side, km, _ = CASES[name]
    synthetic.write_dataset(
        Path("regional.zarr"), synthetic.rotated_box(63, 15, side, side, km / 111.2), ["2t"], 2
    )
    synthetic.write_dataset(Path("global.zarr"), synthetic.octahedral(364), ["2t"], 2)


def main() -> None:
    """Prints each case, and ends with one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--anemoi", nargs="*", choices=list(CASES), default=["0.1", "1"], help="its cases")
    parser.add_argument("--seconds", type=int, default=600, help="limit on one build")
    parser.add_argument("--gib", type=int, default=20, help="limit on one build")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        task, name = args.child
        prepare(name) if task == "prepare" else build_with_anemoi(CASES[name][2])
        return
    results = {}
    child = [sys.executable, str(Path(__file__).resolve()), "--child"]
    for name in args.cases:
        levels = CASES[name][2]
        ours = [
            str(tlkit.BIN / "tl-graph"),
            "global=global.zarr",
            f"graph.mesh_level={levels[0]}",
            "--output=graph",
        ]
        ours.append(f"domains.region={{dataset: regional.zarr, mesh_level: {levels[1]}, margin_km: 11}}")
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*child, "prepare", name], cwd=folder, check=True)
            commands = {
                "tlkit": ours,
                **({"anemoi": [*child, "anemoi", name]} if name in args.anemoi else {}),
            }
            results[name] = {
                tool: measure(command, Path(folder), args.seconds, args.gib)
                for tool, command in commands.items()
            }
        print(f"{name} million points, levels {levels}: {results[name]}", flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main()

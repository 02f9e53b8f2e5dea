"""Times two ranks against one, each with one thread, and weighs four shards (`make bench-scale`).

The projection for 64 GPUs takes its bytes from tl-plan, after checking those of these runs against it.
"""

import json
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tlkit

MPIRUN = os.environ.get("MPIRUN", str(tlkit.ROOT / ".env/bin/mpirun"))
WORDS = [
    "global=global.zarr",
    "domains.region={dataset: region.zarr, mesh_level: 8}",
    "graph.mesh_level=4",
    "model={channels: 128, heads: 8, layers: 8}",
    "train.steps=4",
    "device=cpu",
    "threads=1",
]
# Ranks, shards, and jobs at once. Two jobs that share nothing show what the machine allows.
LAYOUTS = {"one": (1, 1, 1), "replicas": (2, 1, 1), "shards": (2, 2, 1), "apart": (1, 1, 2)}
ROUNDS = 3
# Assumed, for A100 cards with 4 to a node: operations that a step sustains, and bytes a second.
GPU_RATE, NVLINK, NETWORK = 125e12, 100e9, 20e9


def train(folder: Path, ranks: int, shards: int, more: tuple[str, ...] = ()) -> dict[str, Any]:
    """The summary of one run."""
    launcher = (MPIRUN, "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)) if ranks > 1 else ()
    return tlkit.run("train", [*WORDS, f"parallel.shards={shards}", *more], folder, launcher)


def activation_bytes(folder: Path, shards: int) -> int:
    """The block that a step works in, whose size the plan has exactly. Prints the measured peak beside it."""
    plan = tlkit.run("plan", [*WORDS, "train.batch=1", f"parallel.shards={shards}"], folder)
    run = train(folder, shards, shards, ("train.steps=1", "train.batch=1"))
    assert abs(run["halo_bytes"] - plan["halo_bytes"]) <= 0.1 * plan["halo_bytes"]
    assert run["gradient_bytes"] == plan["gradient_bytes"]
    work = sum(plan["components"][name] for name in ("states", "activations", "scratch"))
    print(
        f"{shards} shards: peak {run['peak_bytes'] >> 20} MiB; work {work >> 20} MiB;",
        f"halo {run['halo_bytes'] >> 20} MiB a step",
    )
    return int(work)


def project(folder: Path, shards: int) -> dict[str, float]:
    """AEMET's case with a batch of 16 on 64 GPUs of 40 GB, with no overlap of sending and computing."""
    words = [str(tlkit.ROOT / "checkpoints/cerra-1024.yaml"), "device=cuda", "precision=bf16", "--ranks=64"]
    words += [f"domains.iberia={{dataset: '{tlkit.ROOT}/datasets/iberia.yaml', mesh_level: 10}}"]
    plan = tlkit.run(
        "plan",
        [*words, "train={batch: 16, rollout: 1, memory_limit: 40GB}", f"parallel.shards={shards}"],
        folder,
    )
    computing = plan["operations"] / 64 / GPU_RATE
    sending = plan["halo_bytes"] / (NVLINK if shards <= 4 else NETWORK) + 2 * plan["gradient_bytes"] / NETWORK
    return {
        "halo_gb": round(plan["halo_bytes"] / 1e9, 2),
        "gradient_gb": round(plan["gradient_bytes"] / 1e9, 2),
        "computing_seconds": round(computing, 2),
        "efficiency": round(computing / (computing + sending), 2),
    }


def main() -> None:
    """Ends with one line of JSON."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tlkit.run(
            "dataset", ["simulate", ".", "--days=3", "--grid=48", "--rows=160", "--columns=184"], folder
        )
        seconds: dict[str, list[float]] = {name: [] for name in LAYOUTS}
        for _ in range(ROUNDS):
            for name, (ranks, shards, jobs) in LAYOUTS.items():
                with ThreadPoolExecutor() as pool:
                    runs = [
                        pool.submit(train, folder, ranks, shards, (f"train.batch={2 // jobs}",))
                        for _ in range(jobs)
                    ]
                rates = [
                    tlkit.values(run.result()["folder"], "throughput/samples_per_second")[1:] for run in runs
                ]
                seconds[name] += [2 / jobs / min(step) for step in zip(*rates, strict=True)]
        median = {name: statistics.median(steps) for name, steps in seconds.items()}
        for name, steps in seconds.items():
            print(
                f"{name:9} {median[name]:.2f} s/step ({min(steps):.2f} to {max(steps):.2f} over {len(steps)})"
            )
        result: dict[str, Any] = {
            f"{name}_speedup": round(median["one"] / median[name], 2) for name in list(LAYOUTS)[1:]
        }
        result["four_shards_activations"] = round(
            activation_bytes(folder, 4) / activation_bytes(folder, 1), 3
        )
        result["projection_64_gpus"] = {f"{shards} shards": project(folder, shards) for shards in (4, 16)}
    print(json.dumps(result))


if __name__ == "__main__":
    main()

"""Prints the ablation of the settings for a new graph, on the ERA5 base (`make bench-transfer`).

Each cell is the mean over seeds of the February +6 h msl RMSE in Pa, inside the region and outside it.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tlkit

REGIONS = ["europe", "north-america"]
FACTORS = ["train.learned_lr_factor", "train.edge_lr_factor", "train.attention_lr_factor"]
VARIANTS = {
    "one rate for all": [f"{key}=1" for key in FACTORS],
    "learned rows faster": [f"{key}=1" for key in FACTORS[1:]],
    "edge layers faster too": [f"{FACTORS[2]}=1"],
    "queries and keys too (default)": [],
}


def score(data: Path, settings: list[str], steps: int, region: str, seed: int) -> tuple[float, float]:
    """One run on one thread."""
    with tempfile.TemporaryDirectory() as output:
        command = [tlkit.BIN / "tl-warmstart", data / "last.ckpt", tlkit.ROOT / "recipes/era5-europe.yaml"]
        words = [
            f"global={data}/global.zarr",
            f"domains.europe.dataset={data}/{region}.zarr",
            f"output={output}",
        ]
        words += [f"train.steps={steps}", f"train.seed={seed}", "threads=1", *settings, "--json"]
        done = subprocess.run(
            [*map(str, command), *words], env=tlkit.environment(), capture_output=True, check=False
        )
    result = json.loads(done.stdout)
    if done.returncode != 0:
        raise SystemExit(result["error"])
    inside, outside = (s["rmse"] for s in result["validation"]["scores"] if s["variable"] == "msl")
    return inside, outside


def main() -> None:
    """Prints a table, and ends with every run's scores as one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=tlkit.ROOT.parent / "shared/era5-base")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, nargs="+", default=[50, 150])
    args = parser.parse_args()
    columns = list(itertools.product(REGIONS, args.steps))
    print("| Rates |", " | ".join(f"{region}, {steps} steps" for region, steps in columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    results = {}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = {
            (name, region, steps): [
                pool.submit(score, args.data, settings, steps, region, seed)
                for seed in range(1, args.seeds + 1)
            ]
            for name, settings in VARIANTS.items()
            for region, steps in columns
        }
        for name in VARIANTS:
            cells = []
            for region, steps in columns:
                runs = results[f"{name}; {region}; {steps}"] = [
                    job.result() for job in jobs[name, region, steps]
                ]
                cells.append(" / ".join(f"{statistics.mean(area):.1f}" for area in zip(*runs, strict=True)))
            print(f"| {name} |", " | ".join(cells), "|", flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main()

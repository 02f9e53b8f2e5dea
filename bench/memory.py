"""Compares tl-plan with the peak resident memory of training, on simulated data (`make bench-memory`)."""

import json
import sys
import tempfile
from pathlib import Path

import tlkit

# The global grid O<n>, and the rows and columns of the region.
GRIDS = {"small": (24, 60, 80), "large": (48, 200, 260)}
# Grid, channels, layers, rollout and other settings.
SWEEP: list[tuple[str, int, int, int, list[str]]] = [
    ("small", 32, 2, 1, []),
    ("small", 128, 8, 10, []),
    ("small", 512, 4, 1, ["split.validate=2001-01-04", "train.validate_samples=1"]),
    ("small", 1024, 1, 1, ["train={lora_rank: 8, average: 0.9}"]),
    ("large", 64, 16, 1, ["train.freeze=[encoder,learned]"]),
    ("large", 128, 4, 3, []),
    ("large", 64, 4, 2, ["model={processor: transformer, window: 128}"]),
    ("small", 64, 2, 1, ["precision=bf16"]),
]


def main() -> None:
    """Ends with one line of JSON, and fails if a limit is exceeded."""
    errors, exceeded = [], 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, (n, rows, columns) in GRIDS.items():
            tlkit.run(
                "dataset",
                ["simulate", name, "--days=4", f"--grid={n}", f"--rows={rows}", f"--columns={columns}"],
                folder,
            )
        for grid, channels, layers, rollout, more in SWEEP:
            words = [f"global={grid}/global.zarr", f"domains.region.dataset={grid}/region.zarr", "device=cpu"]
            words += [
                f"model={{channels: {channels}, heads: 8, layers: {layers}}}",
                f"train={{steps: 1, batch: 1, rollout: {rollout}}}",
                *more,
            ]
            whole = tlkit.run("plan", words, folder)
            least, most = (whole[which]["peak_bytes"] for which in ("leanest", "fastest"))
            print(f"{grid}, {channels} channels, {layers} layers, rollout {rollout}", *more)
            for limit in (least, (least + most) // 2, most + 2**22):
                limited = [*words, f"train.memory_limit={limit}B"]
                plan, peak = (
                    tlkit.run("plan", limited, folder),
                    tlkit.run("train", limited, folder)["peak_bytes"],
                )
                errors.append(plan["peak_bytes"] / peak - 1)
                exceeded += peak > limit
                print(
                    f"  limit {limit >> 20:5} MiB, planned {plan['peak_bytes'] >> 20:5},",
                    f"measured {peak >> 20:5}: {errors[-1]:+.1%}  {plan['plan']}",
                    flush=True,
                )
    print(
        json.dumps(
            {
                "runs": len(errors),
                "least_error": round(min(errors), 3),
                "largest_error": round(max(errors), 3),
                "exceeded": exceeded,
            }
        )
    )
    sys.exit(exceeded > 0)


if __name__ == "__main__":
    main()

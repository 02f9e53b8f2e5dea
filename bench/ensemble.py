"""Turns the ERA5 base into an ensemble for Europe, and scores it in February (`make bench-ensemble`).

A deterministic fine-tune of as many steps stands beside it. Then 51 members run to +360 h.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import tlkit

BASE = (tlkit.ROOT / os.environ.get("TL_TEST_DATA", "../shared")).resolve() / "era5-base"


def train(folder: Path, settings: list[str]) -> str:
    """The checkpoint."""
    data = [f"global={BASE}/global.zarr", f"domains.europe.dataset={BASE}/europe.zarr"]
    words = [str(BASE / "last.ckpt"), str(tlkit.ROOT / "recipes" / "era5-europe.yaml"), *data, *settings]
    return str(tlkit.run("warmstart", words, folder)["checkpoint"])


def score(folder: Path, checkpoints: list[str], members: int) -> dict[str, Any]:
    """Prints and returns the figures of Europe."""
    words = [
        *checkpoints,
        "--names=deterministic,ensemble",
        f"--members={members}",
        "--places=Madrid=40.4,-3.7",
    ]
    result = tlkit.run("verify", words, folder)
    rows: dict[tuple[str, str, float], dict[str, Any]] = {}
    for row in result["scores"] + result["spectra"]:
        if row["area"] == "europe":
            rows.setdefault((row["model"], row["variable"], row["lead_hours"]), {}).update(row)
    figures = {}
    for variable, hours in [(v, h) for v in ("msl", "vo_850") for h in (6, 24)]:
        one, many = rows["deterministic", variable, hours], rows["ensemble", variable, hours]
        figures[f"{variable}_{hours}h"] = found = {
            "crps": many["crps"],
            "deterministic_mae": one["mae"],
            "crps_over_mae": many["crps"] / one["mae"],
            "spread_over_error": many["spread_over_error"],
            "small_scale_variance": many["small_scale_variance"],
            "deterministic_small_scale_variance": one["small_scale_variance"],
        }
        print(
            f"{variable} +{hours} h:",
            ", ".join(f"{key} {value:.3g}" for key, value in found.items()),
            flush=True,
        )
    return figures


def peak_mib(folder: Path, checkpoint: str, members: int, steps: int) -> float:
    """Of a forecast from the last analysis, which must be finite."""
    words = [checkpoint, "--date=latest", f"--members={members}", f"--steps={steps}", "--output=long.nc"]
    child = subprocess.Popen([tlkit.BIN / "tl-forecast", *words], cwd=folder, stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit("tl-forecast failed")
    with netCDF4.Dataset(folder / "long.nc") as file:
        values = {name: np.ma.filled(file[name][...], np.nan) for name in ("msl", "vo_850")}
    if not all(np.isfinite(field).all() for field in values.values()):
        sys.exit("the forecast is not finite")
    last, peak = values["msl"][-1] / 100, usage.ru_maxrss / 1024
    print(f"{members} members to +{6 * steps} h: {peak:.0f} MiB; {last.min():.0f} to {last.max():.0f} hPa")
    return peak


def main() -> None:
    """Ends with one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="of the ensemble's run, such as train.noise_lr_factor=1")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--members", type=int, default=10, help="that are scored")
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        steps = f"train.steps={args.steps}"
        runs = [train(folder, [steps]), train(folder, [steps, "ensemble.members=4", *args.settings])]
        figures = score(folder, runs, args.members)
        figures["peak_mib"] = {f"{m}x{s}": peak_mib(folder, runs[1], m, s) for m, s in [(4, 4), (51, 60)]}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()

"""What the nowcast benchmarks share: real radar, read without tlkit, and the commands that they run."""

import os
import resource
import time
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import tlkit

DATA = (tlkit.ROOT / os.environ.get("TL_TEST_DATA", "../shared")).resolve() / "data"
RECIPE = str(tlkit.ROOT / "recipes" / "nowcast-small.yaml")
KNMI, FMI = (f"domains.{name}.dataset={DATA}/radar-{name}" for name in ("knmi", "fmi"))
# The recipe's pixels and steps, in those of FMI's files.
POOLING, STRIDE = 2, 2


def dates_of(file: Any) -> list[str]:
    """Of a netCDF file's frames."""
    dates: Any = netCDF4.num2date(file["time"][:], file["time"].units)
    return [date.isoformat() for date in dates]


def held_out() -> tuple[list[str], Any]:
    """The dates of FMI's later event, and its rain in mm/h at the recipe's pixels."""
    with netCDF4.Dataset(DATA / "radar-fmi" / "fmi_20170509.nc") as file:
        dates = dates_of(file)
        dbz = np.ma.filled(file["dbz"][...].astype(float), np.nan)
    rain = np.where(dbz == -32, 0, (10 ** (dbz / 10) / 200) ** (1 / 1.6))
    return dates, pool(rain, POOLING)


def pool(rain: Any, side: int) -> Any:
    """The means over squares of pixels, of which at least half must be unmasked."""
    rows, columns = rain.shape[1] // side, rain.shape[2] // side
    squares = rain[:, : rows * side, : columns * side].reshape(-1, rows, side, columns, side)
    seen = np.isfinite(squares).sum((2, 4))
    return np.where(2 * seen >= side**2, np.nansum(squares, (2, 4)) / np.maximum(seen, 1), np.nan)


def write(path: Path, rain: Any, start: str, minutes: int, km: int) -> None:
    """Frames of rain in mm/h, so many minutes apart."""
    with netCDF4.Dataset(path, "w") as file:
        axes = [("time", minutes, f"minutes since {start}"), ("y", -km, "km"), ("x", km, "km")]
        for (name, step, units), size in zip(axes, rain.shape, strict=True):
            file.createDimension(name, size)
            file.createVariable(name, "f8", (name,))[:] = step * np.arange(size)
            file[name].setncatts({"units": units, "axis": name[0].upper()})
        file.createVariable("rain", "f4", ("time", "y", "x"), fill_value=np.nan)[:] = rain
        file["rain"].setncatts({"units": "mm/h", "standard_name": "rainfall_rate"})


def write_wettest(path: Path, side: int) -> Any:
    """The square of the held-out event that has most rain in its first frame, as a file and as an array."""
    dates, rain = held_out()
    corners = [(i, j) for i in range(0, rain.shape[1] - side, 4) for j in range(0, rain.shape[2] - side, 4)]
    i, j = max(corners, key=lambda c: np.nan_to_num(rain[0, c[0] : c[0] + side, c[1] : c[1] + side].sum()))
    square = rain[:, i : i + side, j : j + side]
    write(path, square, dates[0], minutes=5, km=4)
    return square


def crps(members: Any, truth: Any, last: Any) -> Any:
    """At each pixel that is masked neither in the truth nor in the last frame. Members are the first axis."""
    seen = np.isfinite(truth + last)
    ordered, count = np.sort(members[:, seen], axis=0), len(members)
    spread = (2 * np.arange(count) - count + 1) @ ordered / count**2
    return np.abs(ordered - truth[seen]).mean(0) - spread


def read_members(path: Path) -> Any:
    """Of a nowcast, as [member, lead, row, column]."""
    with netCDF4.Dataset(path) as file:
        return np.ma.filled(file["rain_rate"][...], np.nan).swapaxes(0, 1)


def train(folder: Path, words: list[str]) -> tuple[str, dict[str, float]]:
    """The checkpoint, and how long it took. No other command may have run before."""
    began = time.monotonic()
    result = tlkit.run("train", words, folder)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return result["checkpoint"], {
        "training_minutes": (time.monotonic() - began) / 60,
        "training_cpu_minutes": (usage.ru_utime + usage.ru_stime) / 60,
    }


def align(folder: Path, start: list[str]) -> dict[str, float]:
    """How far the members' mean intensities lie from requests of less and of more rain, in mm/h."""
    words = [*start, "--members=3", "--picture=none"]
    free = np.array(tlkit.run("nowcast", [*words, "--output=free.nc"], folder)["intensities"])
    aligned, unaligned = [], []
    for sigmas in (-1, 2):
        guided = tlkit.run(
            "nowcast", [*words, f"--intensity-sigmas={sigmas}", f"--output={sigmas}.nc"], folder
        )
        target, reached = guided["target"], np.array(guided["intensities"])
        print(
            f"{sigmas:+} deviations: {target:.4f} asked, {reached.mean():.4f} aligned, {free.mean():.4f} not",
            flush=True,
        )
        aligned.append(np.abs(reached - target))
        unaligned.append(np.abs(free - target))
    return {"aligned_error": float(np.mean(aligned)), "unaligned_error": float(np.mean(unaligned))}

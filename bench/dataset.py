"""Time and peak memory of tl-dataset create for an archive and one 10 times longer.

anemoi-datasets opens both.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import eccodes
import netCDF4
import numpy as np
import tlkit
from anemoi.datasets import open_dataset

LEVELS, ROWS, COLUMNS, DATES_A_FILE = (300, 500, 700, 850), 181, 360, 8
NAMES = [f"{parameter}_{level}" for parameter in "tz" for level in LEVELS]
START = np.datetime64("2000-01-01T00")
PATTERNS = np.random.default_rng(0).normal(250, 10, (len(NAMES), ROWS, COLUMNS)).astype("f4")
GAP = 3
# A small process starts the command, since a child's peak counts the memory that it was forked with.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
use = resource.getrusage(resource.RUSAGE_CHILDREN)
print(use.ru_maxrss / 1024, use.ru_utime + use.ru_stime)"""


def truth(date: int) -> Any:
    """[variable, row, column]"""
    return np.roll(PATTERNS, date, 2)


def write_netcdf(path: Path, dates: list[int]) -> None:
    """Deflated, as the Climate Data Store writes them."""
    axes = {
        "valid_time": (6 * np.array(dates), "hours since 2000-01-01"),
        "pressure_level": (np.array(LEVELS), "hPa"),
        "latitude": (90 - np.arange(ROWS), "degrees_north"),
        "longitude": (np.arange(COLUMNS), "degrees_east"),
    }
    values = np.array([truth(date) for date in dates]).reshape(len(dates), 2, len(LEVELS), ROWS, COLUMNS)
    with netCDF4.Dataset(path, "w") as file:
        for name, (numbers, units) in axes.items():
            file.createDimension(name, len(numbers))
            axis = file.createVariable(name, "f8", name)
            axis[:], axis.units = numbers, units
        for index, name in enumerate("tz"):
            file.createVariable(name, "f4", tuple(axes), compression="zlib", complevel=1)[:] = values[
                :, index
            ]


def write_grib(path: Path, dates: list[int]) -> None:
    """GRIB 2 of 16 bits."""
    handle = eccodes.codes_grib_new_from_samples("regular_ll_pl_grib2")
    eccodes.codes_set_key_vals(
        handle,
        f"Ni={COLUMNS},Nj={ROWS},latitudeOfFirstGridPoint=90000000,latitudeOfLastGridPoint=-90000000,"
        "longitudeOfFirstGridPoint=0,longitudeOfLastGridPoint=359000000,iDirectionIncrement=1000000,"
        "jDirectionIncrement=1000000,bitsPerValue=16",
    )
    with path.open("wb") as file:
        for date in dates:
            when = (START + np.timedelta64(6 * date, "h")).item()
            for name, values in zip(NAMES, truth(date), strict=True):
                eccodes.codes_set_key_vals(
                    handle,
                    f"shortName={name[0]},level={name[2:]},dataDate={when:%Y%m%d},dataTime={when.hour * 100}",
                )
                eccodes.codes_set_values(handle, values.ravel())
                eccodes.codes_write(handle, file)
    eccodes.codes_release(handle)


def check_with_anemoi(path: Path, count: int) -> None:
    """Values, gap, statistics and metadata as anemoi-datasets gives them."""
    dataset = open_dataset(str(path))
    assert dataset.shape == (count, len(NAMES), 1, ROWS * COLUMNS) and dataset.variables == NAMES
    assert dataset.missing == {GAP} and dataset.field_shape == (ROWS, COLUMNS) and dataset.dates[0] == START
    assert dataset.frequency.total_seconds() == 6 * 3600 and dataset.latitudes[0] == 90
    np.testing.assert_allclose(dataset[count - 1].ravel(), truth(count - 1).ravel(), atol=2e-3)
    np.testing.assert_allclose(dataset.statistics["stdev"], PATTERNS.std((1, 2), dtype="f8"), rtol=1e-4)
    change = (truth(1) - truth(0)).std((1, 2), dtype="f8")
    np.testing.assert_allclose(dataset.statistics_tendencies()["stdev"], change, rtol=1e-4)
    variable = dataset.typed_variables["z_500"]
    assert variable.is_pressure_level and variable.level == 500 and variable.param == "z"
    assert len(open_dataset(str(path), frequency="12h", select=["t_850"]).dates) == (count + 1) // 2
    json.dumps(dataset.metadata())


def measure(folder: Path, files: list[Path], jobs: int, repeats: int) -> tuple[Path, list[float]]:
    """The dataset; and the medians of seconds, the largest process's peak in MiB, and processor seconds."""
    runs = []
    for _ in range(repeats):
        output = Path(tempfile.mkdtemp(dir=folder), "made.zarr")
        words = [
            str(tlkit.BIN / "tl-dataset"),
            "create",
            *map(str, files),
            f"--output={output}",
            f"--jobs={jobs}",
        ]
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", MEASURE, *words], capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            sys.exit(done.stderr)
        runs.append([time.perf_counter() - start, *map(float, done.stdout.split())])
    return output, [statistics.median(column) for column in zip(*runs, strict=True)]


def main() -> None:
    """Fails if time or memory grows faster than it should."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--files", type=int, default=12, help=f"of the short archive, with {DATES_A_FILE} dates each"
    )
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Format | Dates | Seconds | Processor seconds | Peak MiB |\n|---|---|---|---|---|")
    worse = False
    for kind, write in (("netCDF", write_netcdf), ("GRIB", write_grib)):
        with tempfile.TemporaryDirectory() as name:
            files = [Path(name, f"{index:05}") for index in range(10 * options.files)]
            for index, path in enumerate(files):
                write(path, [d for d in range(index * DATES_A_FILE, (index + 1) * DATES_A_FILE) if d != GAP])
            figures = []
            for count in (options.files, len(files)):
                output, (seconds, peak, processor) = measure(
                    Path(name), files[:count], options.jobs, options.repeats
                )
                check_with_anemoi(output, count * DATES_A_FILE)
                print(
                    f"| {kind} | {count * DATES_A_FILE} | {seconds:.2f} | {processor:.2f} | {peak:.1f} |",
                    flush=True,
                )
                figures.append((processor, peak))
            worse |= figures[1][0] > 13 * figures[0][0] or figures[1][1] > 1.1 * figures[0][1]
    print("anemoi-datasets opened all four, with the right values and statistics")
    sys.exit(worse)


if __name__ == "__main__":
    main()

"""tl-dataset. Both tools store every field, with the statistics of the values and of their tendencies."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import tlkit

from . import Bench, Trial, ours, require, theirs

LEVELS = (100, 200, 250, 300, 400, 500, 700, 850, 925, 1000)
DATES_A_FILE = 4


def compare(expected: dict[str, Any], our_folder: Path, their_folder: Path | None) -> None:
    """`expected` has the fields of the last date."""
    import numpy as np
    from anemoi.datasets import open_dataset

    made = open_dataset(str(our_folder / "made.zarr"), select=list(expected))
    last = made[len(made) - 1]
    require(np.allclose(last[:, 0], list(expected.values()), rtol=0, atol=1e-3), "the values of the files")
    if not their_folder:
        return

    other = open_dataset(str(their_folder / "made.zarr"), select=list(expected))
    require(np.array_equal(made.dates, other.dates), "Anemoi's dates")
    require(np.array_equal(last, other[len(other) - 1]), "Anemoi's values")
    require(np.allclose(made.latitudes, other.latitudes), "Anemoi's latitudes")
    for key in ("mean", "stdev", "minimum", "maximum"):
        require(np.allclose(made.statistics[key], other.statistics[key], rtol=1e-4), f"Anemoi's {key}")
    spreads = (dataset.statistics_tendencies()["stdev"] for dataset in (made, other))
    require(np.allclose(next(spreads), next(spreads), rtol=1e-3), "Anemoi's statistics of tendencies")


def create(kind: str, bench: Bench) -> Trial:
    """From daily files. At production size, GRIB is on N320 and netCDF at 0.3 degrees."""
    from archive import START, STEP, Archive

    if bench.large:
        archive, days = Archive("tuvz", LEVELS, None if kind == "grib" else (601, 1200)), 2
    else:
        archive, days = Archive("tz", LEVELS[4:7], (121, 240)), 6
    write = archive.write_grib if kind == "grib" else archive.write_netcdf
    dates = days * DATES_A_FILE
    files = [
        bench.once(
            f"{START + first * STEP:%Y%m%d}.{kind}",
            partial(write, dates=list(range(first, first + DATES_A_FILE))),
        )
        for first in range(0, dates, DATES_A_FILE)
    ]

    # Anemoi's processes share out the groups of dates, and each group opens only its own files.
    parts = min(bench.threads, days)
    end = str(START + (dates - 1) * STEP)
    recipe = {
        "dates": {"start": str(START), "end": end, "frequency": "6h"},
        "input": {kind: {"path": f"{bench.inputs}/{{date:strftime(%Y%m%d)}}.{kind}"}},
        "build": {"group_by": -(-dates // parts)},
        "statistics": {"end": end, "tendencies": ["6h"]},
    }
    recipe_file = bench.inputs / f"{kind}.yaml"
    recipe_file.write_text(json.dumps(recipe))
    script = tlkit.ROOT / "bench" / "peer_datasets.py"
    return Trial(
        input=f"{len(archive.names)} variables, {archive.points:,} points, {dates} dates",
        ours=ours("dataset", "create", *files, "--output=made.zarr", f"--jobs={bench.threads}"),
        theirs=theirs("python", script, recipe_file, "made.zarr", str(parts)),
        peer="anemoi-datasets",
        check=partial(compare, dict(zip(archive.names, archive.truth(dates - 1), strict=True))),
    )


def simulate(bench: Bench) -> Trial:
    """It has no peer."""
    grid, days, rows, columns = (160, 2, 301, 401) if bench.large else (20, 30, 21, 29)
    words = [f"--grid={grid}", f"--days={days}", f"--rows={rows}", f"--columns={columns}"]

    def check(folder: Path, _: Path | None) -> None:
        from anemoi.datasets import open_dataset

        dates, _, _, points = open_dataset(str(folder / "planet" / "region.zarr")).shape
        require((dates, points) == (4 * days, rows * columns), "all dates and points of the region")

    return Trial(
        input=f"O{grid} and {rows * columns:,} points, {days} days",
        ours=ours("dataset", "simulate", "--output=planet", *words),
        check=check,
    )


def nbody(bench: Bench) -> Trial:
    """It has no peer."""
    runs, size = (2000, 64) if bench.large else (150, 32)

    def check(folder: Path, _: Path | None) -> None:
        require(json.loads((folder / "stdout").read_text())["runs"] == runs, "all runs")

    return Trial(
        input=f"{runs} runs of {size} by {size} pixels",
        ours=ours("dataset", "nbody", "--output=bodies.nc", f"--runs={runs}", f"--size={size}", "--json"),
        check=check,
    )


CASES = {
    "dataset-grib": partial(create, "grib"),
    "dataset-netcdf": partial(create, "netcdf"),
    "dataset-simulate": simulate,
    "dataset-nbody": nbody,
}

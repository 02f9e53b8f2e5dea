"""tl-verify on a table of hourly station reports, beside a peer that only reads the table.

The large table has a year from 3,000 stations, or a tenth of that. tl-verify also scores four weeks of
forecasts in files at all stations, and writes its report. Its log says how long the reading alone took.
"""

import json
from functools import partial
from pathlib import Path

from . import Bench, Trial, ours, require
from .verify import PYTHON

STARTS, LEADS = 28, (6, 12, 18, 24)
HEADER = "station,latitude,longitude,elevation,time,2t (degC),2d (degC),10si (m/s),msl (hPa),tp (mm/1h)\n"
READ = "import pyarrow.csv, sys; print(len(pyarrow.csv.read_csv(sys.argv[1])))"


def write_table(path: Path, stations: int, hours: int) -> None:
    """The rows draw their values from a pool, since formatting each would take minutes."""
    import numpy as np

    random = np.random.default_rng(1)
    places = random.uniform((45, -5, 0), (60, 20, 1500), (stations, 3))
    heads = [f"{10000 + i},{north:.4f},{east:.4f},{up:.0f}," for i, (north, east, up) in enumerate(places)]
    pool = random.normal((8, 3, 5, 1010, -0.5), (3, 2, 1.2, 4, 0.8), (stations + 50000, 5))
    tails = [f",{t:.1f},{d:.1f},{abs(w):.1f},{p:.1f},{max(r, 0):.1f}\n" for t, d, w, p, r in pool]
    with path.open("w") as file:
        file.write(HEADER)
        for hour in range(hours):
            time, first = f"{np.datetime64('2023-01-01T00:00') + 60 * hour}Z", random.integers(50000)
            rows = zip(heads, tails[first : first + stations], strict=True)
            file.write("".join([head + time + tail for head, tail in rows]))


def write_forecasts(folder: Path) -> None:
    """A file for each start, on a grid of a quarter of a degree."""
    import netCDF4
    import numpy as np

    folder.mkdir()
    random = np.random.default_rng(2)
    axes = {"latitude": np.arange(44, 61, 0.25), "longitude": np.arange(-6, 21, 0.25)}
    fields = {"2t": (281, 3, "K"), "2d": (276, 2, "K"), "10u": (3, 3, "m s-1"), "10v": (0, 3, "m s-1")}
    fields |= {"msl": (101000, 400, "Pa"), "tp": (1, 1, "kg m-2"), "orog": (500, 100, "m")}
    for day in range(STARTS):
        with netCDF4.Dataset(folder / f"{day:02}.nc", "w") as file:
            for name, values in {"time": 24 * day + np.array(LEADS), **axes}.items():
                file.createDimension(name, len(values))
                file.createVariable(name, "f8", (name,))[:] = values
            file.createVariable("forecast_reference_time", "f8")[...] = 24 * day
            file["time"].units = file["forecast_reference_time"].units = "hours since 2023-01-01"
            for name, (mean, spread, units) in fields.items():
                variable = file.createVariable(name, "f4", ("time", *axes)[name == "orog" :])
                variable.units = units
                variable[:] = np.abs(random.normal(mean, spread, variable.shape))


def compare(our_folder: Path, their_folder: Path | None, rows: int) -> None:
    """Both must have read every row."""
    results = json.loads((our_folder / "verification" / "scores.json").read_text())
    require(results["observations"]["rows"] == rows, f"{rows} rows")
    require(all(counts["reports"] for counts in results["observations"]["variables"].values()), "scores")
    require(
        not their_folder or int((their_folder / "stdout").read_text()) == rows, f"{rows} rows of the peer"
    )


def verify(hours: int, bench: Bench) -> Trial:
    """The small table has 30 stations."""
    stations = 3000 if bench.large else 30
    table = bench.once(f"{hours}.csv", partial(write_table, stations=stations, hours=hours))
    forecasts = bench.once("forecasts", write_forecasts)
    options = [f"--forecasts=model={forecasts}", "--accumulated-over=model=6h", f"--observations={table}"]
    return Trial(
        input=f"{stations * hours:,} rows, {table.stat().st_size / 2**20:,.0f} MiB",
        ours=ours("verify", f"threads={bench.threads}", *options),
        theirs=[PYTHON, "-c", READ, table],
        peer="pyarrow, only reading",
        check=partial(compare, rows=stations * hours),
    )


CASES = {"verify-stations-year": partial(verify, 8760), "verify-stations-tenth": partial(verify, 876)}

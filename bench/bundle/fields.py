"""Synthetic datasets that are quick to make at a million points, and the reading of forecasts of them."""

import json
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from node import BUNDLE, CORES
from numpy.typing import NDArray
from parts import Json
from synthetic import Grid

Floats = NDArray[np.float32]
DATES = np.datetime64("2020-01-01T00:00:00") + np.arange(6) * np.timedelta64(6, "h")
# Forecasts start from the first two dates.
START = str(DATES[1])
WAVE_NUMBERS = (1, 2, 3, 5, 7, 11)
# The variables by which two forecasts are compared.
COMPARED = ["2t", "msl", "10u", "q_850", "z_500"]


def variables() -> list[str]:
    """The names in datasets/mlpp-47.yaml."""
    text = (BUNDLE / "datasets/mlpp-47.yaml").read_text()
    return text.partition("[")[2].partition("]")[0].replace(",", " ").split()


def state(names: list[str], latitudes: NDArray[Any], longitudes: NDArray[Any], date: int) -> Floats:
    """[variable, point], at places in radians. Each variable is its own mixture of a few travelling waves,
    so a region agrees with its globe, and the input of any graph can be computed from its points."""
    phases = [number * (longitudes + latitudes) - 0.1 * number**0.5 * date for number in WAVE_NUMBERS]
    waves = np.array([wave(phase) for phase in phases for wave in (np.sin, np.cos)]) * np.cos(latitudes)
    mixtures = [np.random.default_rng(zlib.crc32(name.encode())).normal(size=len(waves)) for name in names]
    values: Floats = np.array(mixtures, np.float32) @ waves.astype(np.float32)
    if "tp" in names:
        values[names.index("tp")] = 1e-3 * np.maximum(values[names.index("tp")], 0)
    if "lsm" in names:
        values[names.index("lsm")] = np.clip(values[names.index("lsm")], 0, 1)
    return values


def write_metadata(folder: Path, values: NDArray[Any], shape: list[int], compressor: Json | None) -> None:
    """Of a Zarr array whose chunks are shaped like `values`."""
    folder.mkdir(parents=True)
    metadata = {"zarr_format": 2, "shape": shape, "chunks": values.shape, "dtype": values.dtype.str}
    metadata |= {"order": "C", "fill_value": None, "filters": None, "compressor": compressor}
    (folder / ".zarray").write_text(json.dumps(metadata))


def write_date(path: Path, grid: Grid, names: list[str], date: int) -> NDArray[np.float64]:
    """Returns each variable's mean, mean square, minimum and maximum."""
    values = state(names, np.radians(grid.latitudes), np.radians(grid.longitudes), date)
    with (path / f"data/{date}.0.0.0").open("wb") as chunk:
        line = [str(BUNDLE / "tests/compress"), str(values.nbytes)]
        subprocess.run(line, input=values.tobytes(), stdout=chunk, check=True)
    return np.array([values.mean(1), np.square(values).mean(1), values.min(1), values.max(1)], np.float64)


def write_dataset(path: Path, grid: Grid) -> None:
    """In Anemoi's layout and with its compression, so that a step reads as it would from real data."""
    names, points = variables(), len(grid.latitudes)
    blosc = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1, "blocksize": 0}
    chunk = np.broadcast_to(np.float32(0), (1, len(names), 1, points))
    write_metadata(path / "data", chunk, [len(DATES), *chunk.shape[1:]], blosc)
    with ThreadPoolExecutor(max(1, CORES // 4)) as pool:
        by_date = np.array(
            list(pool.map(lambda date: write_date(path, grid, names, date), range(len(DATES))))
        )

    mean, square = by_date[:, 0].mean(0), by_date[:, 1].mean(0)
    vectors = {"dates": DATES, "latitudes": grid.latitudes, "longitudes": grid.longitudes, "mean": mean}
    vectors |= {"stdev": np.sqrt(square - mean**2), "minimum": by_date[:, 2].min(0)}
    vectors |= {"maximum": by_date[:, 3].max(0)}
    for name, values in vectors.items():
        write_metadata(path / name, values, [len(values)], None)
        (path / name / "0").write_bytes(values.tobytes())

    attributes = {"description": "Synthetic waves, not weather.", "variables": names, "frequency": "6h"}
    (path / ".zattrs").write_text(json.dumps({**attributes, "field_shape": grid.shape}))
    (path / ".zgroup").write_text(json.dumps({"zarr_format": 2}))


def read_forecast(path: Path, names: list[str] = COMPARED) -> Floats:
    """[variable, value] from a netCDF file."""
    values = subprocess.check_output([BUNDLE / "tests/dump", path, *names])
    return np.frombuffer(values, np.float32).reshape(len(names), -1)


def difference(found: Floats, expected: Floats) -> float:
    """The root mean square difference over the expected deviation, for the variable where that is largest."""
    return float(np.max(np.sqrt(np.square(found - expected).mean(1)) / expected.std(1)))

"""Grids and smooth synthetic datasets in Anemoi's layout, for benchmarks and test fixtures."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass
class Grid:
    """Points in degrees, and the shape of one field."""

    latitudes: Array
    longitudes: Array
    shape: list[int]


def gaussian_latitudes(n: int) -> Array:
    """Of a grid with n rows between a pole and the equator, in degrees and north first."""
    latitudes: Array = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(2 * n)[0]))
    return latitudes[::-1]


def rings(latitudes: Array, counts: list[int]) -> Grid:
    """With so many points on each latitude."""
    longitudes = np.concatenate([np.arange(c) * 360.0 / c for c in counts])
    return Grid(np.repeat(latitudes, counts), longitudes, [sum(counts)])


def octahedral(n: int) -> Grid:
    """The reduced Gaussian grid O<n>."""
    return rings(gaussian_latitudes(n), [20 + 4 * min(i, 2 * n - 1 - i) for i in range(2 * n)])


def reduced_gaussian(n: int, points: int) -> Grid:
    """Like N<n>: its rows share the points by their lengths."""
    latitudes = gaussian_latitudes(n)
    lengths = np.cumsum(np.cos(np.radians(latitudes)))
    return rings(latitudes, np.diff(np.round(points * lengths / lengths[-1]), prepend=0).astype(int).tolist())


def rotated_box(latitude: float, longitude: float, rows: int, columns: int, step: float) -> Grid:
    """A box of `step` degrees on the equator, carried to the given centre."""
    y, x = np.meshgrid(
        np.radians((np.arange(rows) - (rows - 1) / 2) * step),
        np.radians((np.arange(columns) - (columns - 1) / 2) * step),
        indexing="ij",
    )
    tilt = np.radians(latitude)
    forward, east, up = np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)
    north = forward * np.sin(tilt) + up * np.cos(tilt)
    forward = forward * np.cos(tilt) - up * np.sin(tilt)
    longitudes = (np.degrees(np.arctan2(east, forward)) + longitude) % 360
    return Grid(np.degrees(np.arcsin(north)).ravel(), longitudes.ravel(), [rows, columns])


def waves(name: str, grid: Grid, dates: int) -> Array:
    """Travelling waves [date, point] that depend on the name and the place alone."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    lat, lon = np.radians(grid.latitudes), np.radians(grid.longitudes)
    time = np.arange(dates)[:, None]
    field = np.zeros((dates, len(lat)))
    for number in (1, 3, 7):
        phase, speed = random.uniform(0, 6), random.uniform(0.1, 0.5)
        field += np.cos(lat) * np.sin(number * (lon + lat) + phase - speed * time)
        field += 0.3 * np.sin(number * lat + phase)
    if name in ("tp", "cp"):
        return np.maximum(field, 0) * 1e-3
    return field * random.uniform(1, 5) + random.uniform(0, 20)


def write_dataset(path: Path, grid: Grid, variables: list[str], dates: int) -> None:
    """Writes six-hourly fields from 2020-01-01."""
    data = np.stack([waves(name, grid, dates) for name in variables], axis=1).astype(np.float32)
    times = np.datetime64("2020-01-01T00:00:00") + np.arange(dates) * np.timedelta64(6, "h")
    write_fields(path, grid, variables, times, data)


def write_fields(path: Path, grid: Grid, variables: list[str], times: Any, data: Any) -> None:
    """Writes data [date, variable, point] at evenly spaced times, with its statistics."""
    import zarr  # not above, since the bundle uses the grids on nodes without it

    root = zarr.open_group(str(path), mode="w")
    root.array("data", data[:, :, None], chunks=(1, len(variables), 1, data.shape[-1]))
    root.array("dates", times)
    root.array("latitudes", grid.latitudes)
    root.array("longitudes", grid.longitudes)
    statistics = {"mean": np.mean, "stdev": np.std, "minimum": np.min, "maximum": np.max}
    found: dict[str, list[float]] = {name: [] for name in statistics}
    for variable in range(len(variables)):
        values = data[:, variable][~np.isnan(data[:, variable])].astype(np.float64)
        for name, method in statistics.items():
            found[name].append(method(values) if values.size else np.nan)  # type: ignore[operator]
    for name, of_variables in found.items():
        root.array(name, np.array(of_variables))
    root.attrs.update(
        description="Synthetic waves, not weather.",
        variables=variables,
        variables_metadata={},
        frequency=f"{np.ptp(times[:2]) // np.timedelta64(1, 'h') or 6}h",
        field_shape=grid.shape,
        resolution="synthetic",
        missing_dates=[],
        start_date=str(times[0]),
        end_date=str(times[-1]),
        ensemble_dimension=1,
        flatten_grid=True,
        version="0.30",
    )


def describe_as_mars(path: Path) -> None:
    """Adds what `anemoi-datasets create` also records: parameters, levels and statistics of tendencies."""
    import zarr

    root = zarr.open_group(str(path))
    metadata = {}
    for name in root.attrs["variables"]:
        param, _, level = name.rpartition("_")
        on_level = {"param": param, "levtype": "pl", "levelist": int(level)} if level.isdigit() else None
        metadata[name] = {"mars": on_level or {"param": name, "levtype": "sfc"}}
    root.attrs["variables_metadata"] = metadata

    changes = np.diff(root["data"][:].astype(np.float64), axis=0)
    for name, method in {"mean": "mean", "stdev": "std", "minimum": "min", "maximum": "max"}.items():
        values = getattr(np, f"nan{method}")(changes, axis=(0, 2, 3))
        root.array(f"statistics_tendencies_{root.attrs['frequency']}_{name}", values)


def list_variables(path: Path) -> None:
    """anemoi-inference reads only variables that have an entry."""
    import zarr

    attributes = zarr.open_group(str(path)).attrs
    attributes["variables_metadata"] = {name: {} for name in attributes["variables"]}

"""CPU time to open a definition and to read one date of it, in tlkit and in anemoi-datasets, on one thread.

The stores are in the page cache. tlkit reads through its library, and its values are compared with Anemoi's.
"""

import argparse
import contextlib
import ctypes
import json
import logging
import statistics
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from anemoi.datasets import open_dataset

LIBRARY = Path(__file__).resolve().parents[1] / "build" / "lib" / "libtlkit.so"
START = np.datetime64("2020-01-01T00", "s")
NAMES = [f"v{i}" for i in range(40)]
REGION = {"dataset": "region.zarr", "trim_edge": 20}
CASES = {
    "`start`, `frequency`": {"dataset": "globe.zarr", "start": 2020, "frequency": "6h"},
    "`drop` a tenth, `reorder`": {"dataset": "globe.zarr", "drop": NAMES[::10], "reorder": "sort"},
    "`select` a quarter": {"dataset": "globe.zarr", "select": NAMES[::4]},
    "`rescale`": {"dataset": "globe.zarr", "rescale": {"v1": ["K", "degC"]}},
    "`area`": {"dataset": "globe.zarr", "area": [72, -25, 30, 45]},
    "`join`": {"join": ["globe.zarr", {"dataset": "globe.zip", "select": "v1", "rename": {"v1": "w"}}]},
    "`trim_edge`, `thinning`": {**REGION, "thinning": 2},
    "`cutout`": {"cutout": [REGION, "globe.zarr"], "min_distance_km": 0},
    "`cutout` of a zipped globe, `drop`": {"cutout": [REGION, "globe.zip"], "drop": NAMES[::10]},
}


def write_store(name: str, latitudes: Any, longitudes: Any) -> None:
    """Smooth fields of 16 bits, as GRIB has them, with Anemoi's chunks and compression."""
    group = zarr.open_group(name, mode="w")
    waves = np.arange(3, len(NAMES) + 3)[:, None] * np.radians(latitudes + 0.7 * longitudes).ravel()
    noise = np.random.default_rng(0).normal(0, 0.01, waves.shape)
    values = (270 + np.round(2**15 * (np.sin(waves) + noise)) / 2**10).astype("f4")[:, None]
    group.array("data", np.stack([values, values + 1]), chunks=(1, *values.shape))
    group.array("dates", START + np.array([0, 6]) * np.timedelta64(1, "h"))
    group.array("latitudes", latitudes.ravel())
    group.array("longitudes", longitudes.ravel())
    for key in ("mean", "stdev", "minimum", "maximum"):
        group.array(key, np.ones(len(NAMES)))
    group.attrs.update(variables=NAMES, frequency="6h", field_shape=latitudes.shape, resolution="bench")


def write_stores() -> None:
    """They have about as many points as N320 and as MEPS."""
    write_store(
        "globe.zarr", *np.meshgrid(np.linspace(89.8, -89.8, 520), np.linspace(0, 359.65, 1040), indexing="ij")
    )
    y, x = np.meshgrid(np.linspace(-10, 10, 1000), np.linspace(-10, 10, 950), indexing="ij")
    write_store("region.zarr", 62 + y + 0.05 * x, 25 + 2 * x - 0.1 * y)
    with zipfile.ZipFile("globe.zip", "w") as archive:
        for file in Path("globe.zarr").rglob("*"):
            archive.write(file, file.relative_to("globe.zarr"))


def timed(call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The median CPU time in ms, and the last result."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        result = call()
        times.append(1000 * (time.process_time() - started))
    return statistics.median(times), result


def compare(library: ctypes.CDLL, definition: Any, repeats: int) -> str:
    their_opening, data = timed(partial(open_dataset, definition), 1)
    theirs, expected = timed(lambda: data[0], repeats)

    handle, values = ctypes.c_void_p(), np.empty(expected.shape, "f4")
    text = json.dumps(definition).encode()
    our_opening, status = timed(partial(library.tlkit_dataset_open, text, ctypes.byref(handle)), 1)
    assert status == 0
    date, first_member = ctypes.c_int64(START.astype("i8")), ctypes.c_size_t(0)
    target = (ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(values.size))
    ours, status = timed(partial(library.tlkit_dataset_read, handle, date, first_member, *target), repeats)
    library.tlkit_dataset_close(handle)
    assert status == 0
    assert np.array_equal(values, expected)
    return f"{theirs:.0f} | {ours:.0f} | {theirs / ours:.1f} | {their_opening:.0f} | {our_opening:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    logging.disable()
    warnings.simplefilter("ignore")
    numcodecs.blosc.use_threads = False  # as in a dataloader's workers

    library = ctypes.CDLL(str(LIBRARY))
    print(
        "| Definition | Anemoi reads (ms) | tlkit reads (ms) | Ratio | Anemoi opens (ms) | tlkit opens (ms) |"
    )
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_stores()
        for name, definition in CASES.items():
            print(f"| {name} | {compare(library, definition, options.repeats)} |", flush=True)


if __name__ == "__main__":
    main()

"""Wall time to copy stores out of MinIO on loopback, with tl-dataset create and with zarr on s3fs.

Run it with the tests' Python. The peer is another Python that has zarr 2, xarray and s3fs. A proxy delays
each reply in the cases that stand for a distant server. The copies are compared with the source.
"""

import argparse
import contextlib
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "commands"))
buckets = importlib.import_module("buckets")

# Both read the whole store, and write it with Blosc. tlkit computes statistics too.
COPY = """
import sys, zarr
source = zarr.open_group(sys.argv[1], mode="r")
copy = zarr.open_group("out.zarr", mode="w")
for name, array in source.arrays():
    copy.array(name, array[...], chunks=array.chunks)
"""
ONE_DATE = "import sys, zarr; print(zarr.open_group(sys.argv[1], mode='r')['data'][5, 0, 0, 0])"
STORES = {"large": (24, 8, 400, 600), "small": (120, 8, 40, 60)}


def write_store(name: str) -> None:
    """An Anemoi dataset of 16-bit fields, with one chunk to a date."""
    dates, variables, rows, columns = STORES[name]
    axes = {
        "time": np.datetime64("2020-01-01", "ns") + np.arange(dates) * np.timedelta64(6, "h"),
        "latitude": np.linspace(70, 30, rows),
        "longitude": np.linspace(0, 60, columns),
    }
    values = 270 + np.random.default_rng(0).integers(
        0, 2**16, (variables, dates, rows, columns), "u2"
    ) / np.float32(2**10)
    xr.Dataset({f"x{chr(97 + v)}": (tuple(axes), values[v]) for v in range(variables)}, axes).to_netcdf(
        "in.nc"
    )
    subprocess.run(
        [ROOT / "build/bin/tl-dataset", "create", "in.nc", "--output", f"{name}.zarr"],
        check=True,
        capture_output=True,
    )


def seconds(command: list[Any], env: dict[str, str], repeats: int, cached: bool = False) -> float:
    """The least wall time."""
    times = []
    for _ in range(repeats):
        for folder in ["out.zarr"] if cached else ["out.zarr", "cache"]:
            shutil.rmtree(folder, ignore_errors=True)
        started = time.perf_counter()
        subprocess.run(command, env=env, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return min(times)


def compare(name: str, env: dict[str, str], peer: str, repeats: int) -> str:
    address = f"s3://bench/{name}.zarr"
    create = [ROOT / "build/bin/tl-dataset", "create", f"{{dataset: '{address}'}}", "--output", "out.zarr"]
    theirs = seconds([peer, "-c", COPY, address], env, repeats)
    ours, again = seconds(create, env, repeats), seconds(create, env, 1, cached=True)
    assert np.array_equal(zarr.open("out.zarr/data")[:], zarr.open(f"{name}.zarr/data")[:])

    value = [ROOT / "build/bin/tl-inspect", address, "--variable=xa", "--date=2020-01-02T06", "--at=70,0"]
    their_value, our_value = (
        seconds([peer, "-c", ONE_DATE, address], env, repeats),
        seconds(value, env, repeats),
    )
    return " | ".join(f"{figure:.2f}" for figure in (theirs, ours, again, their_value, our_value))


def delayed(request: Any) -> Any:
    time.sleep(0.03)
    return request.forward()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="a Python with zarr and s3fs")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    peer = os.path.abspath(options.peer)

    print("| Store | Delay | Copy: s3fs (s) | tlkit | tlkit, cached | One value: s3fs (s) | tlkit |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), buckets.minio() as s3:
        s3.call("PUT", "/bench")
        for name in STORES:
            write_store(name)
            s3.upload(f"{name}.zarr", f"/bench/{name}.zarr")
        env = {**s3.keys, "HOME": folder, "TL_CACHE_DIR": "cache", "AWS_DEFAULT_REGION": buckets.REGION}
        env["AWS_EC2_METADATA_DISABLED"] = "true"
        with buckets.proxy(s3.url, delayed) as distant:
            for name, delay, url in [("large", 0, s3.url), ("small", 0, s3.url), ("small", 30, distant)]:
                endpoints = {"AWS_ENDPOINT_URL": url, "FSSPEC_S3_ENDPOINT_URL": url}
                print(
                    f"| {name} | {delay} ms | {compare(name, env | endpoints, peer, options.repeats)} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()

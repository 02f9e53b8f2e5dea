"""Writes tests/data/zarr3 with xarray and zarr-python 3, which the tests' own environment cannot have.

Each variable holds the same numbers in another encoding: 100 date + 10 row + column, without the first.
"""

import shutil
from pathlib import Path

import numpy as np
import xarray as xr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec

ENCODINGS = {
    "default": {},
    "tiles": {"chunks": (2, 3, 3), "compressors": [GzipCodec(), Crc32cCodec()]},
    "shards": {"chunks": (1, 2, 2), "shards": (3, 4, 4), "compressors": [BloscCodec(cname="zstd")]},
    "turned": {
        "filters": [TransposeCodec(order=(2, 0, 1))],
        "serializer": BytesCodec(endian="big"),
        "compressors": None,
    },
    "packed": {"dtype": "i2", "scale_factor": 0.5, "add_offset": 100.0, "_FillValue": -99},
    "marked": {"dtype": "f4", "_FillValue": -999.0},
}

values = 100.0 * np.arange(3)[:, None, None] + 10 * np.arange(4)[:, None] + np.arange(5)
values[0, 0, 0] = np.nan
folder = Path(__file__).parent / "data" / "zarr3"
shutil.rmtree(folder, ignore_errors=True)
xr.Dataset(
    dict.fromkeys(ENCODINGS, (("time", "latitude", "longitude"), values)),
    {
        "time": np.datetime64("2020-01-01", "ns") + np.arange(3) * np.timedelta64(6, "h"),
        "latitude": 50.0 - np.arange(4),
        "longitude": np.arange(5.0),
        "number": 0,
    },
).to_zarr(folder, zarr_format=3, encoding=ENCODINGS, consolidated=False)

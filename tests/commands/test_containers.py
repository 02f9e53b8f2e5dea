"""Compressed files, long headers, netCDF groups and Zarr's codecs, as other libraries write them."""

import bz2
import gzip
import json
import lzma
import shutil
import zipfile
from pathlib import Path

import netCDF4
import numcodecs as nc
import numpy as np
import pytest
import tl
import xarray as xr
import zarr

HOURS = np.datetime64("2024-03-01T00", "ns") + np.arange(4) * np.timedelta64(6, "h")
GRID = {"latitude": np.arange(60.0, 49, -1), "longitude": np.arange(13.0)}


def weather(seed=0, **names):
    random = np.random.default_rng(seed)
    values = {
        name: (("time", *GRID), random.normal(mean, 3, (4, 11, 13)).astype("f4"))
        for name, mean in names.items()
    }
    return xr.Dataset(values, {"time": HOURS, **GRID})


def made(*paths):
    """The fields of a dataset that is made of the paths, by name."""
    shutil.rmtree("out.zarr", ignore_errors=True)
    tl.run("dataset", "create", *paths, "--output", "out.zarr", "--jobs", 1, build=tl.PLAIN)
    group = zarr.open_group("out.zarr", mode="r")
    return dict(zip(group.attrs["variables"], group["data"][:, :, 0].swapaxes(0, 1), strict=True))


def assert_holds(found, data):
    assert sorted(found) == sorted(data)
    for name, values in found.items():
        np.testing.assert_array_equal(values, np.float32(data[name]).reshape(values.shape), name)


def in_two_streams(compress):
    return lambda content: compress(content[:999]) + compress(content[999:]) + bytes(7)


PACKERS = {
    "0.nc.gz": in_two_streams(gzip.compress),
    "1.nc.bz2": in_two_streams(bz2.compress),
    "2.xz": lzma.compress,
    "3": nc.Zstd().encode,
}


def test_a_folder_of_compressed_files_leaves_nothing_behind(monkeypatch):
    for folder in ("in", "tmp"):
        Path(folder).mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp").absolute()))
    data = weather(msl=1e5)
    for date, (name, pack) in enumerate(PACKERS.items()):
        data.isel(time=[date]).to_netcdf("one.nc", format="NETCDF4" if date % 2 else "NETCDF3_64BIT")
        Path("in", name).write_bytes(pack(Path("one.nc").read_bytes()))
    Path("in/content.log.bz2").write_bytes(bz2.compress(b"a list of GRIB files"))
    assert_holds(made("in"), data)
    with zipfile.ZipFile("two.zip", "w") as archive:
        for name in list(PACKERS)[:2]:
            archive.write(f"in/{name}")
    assert_holds(made("two.zip"), data.isel(time=[0, 1]))
    assert not list(Path("tmp").iterdir())


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
def test_a_damaged_or_empty_compressed_file_is_refused(compress):
    weather(msl=1e5).to_netcdf("one.nc")
    packed = compress(Path("one.nc").read_bytes())
    for content, message in [
        (packed[:-3], "truncated or damaged"),
        (packed[:900] + bytes([packed[900] ^ 1]) + packed[901:], "truncated or damaged"),
        (compress(bytes(1 << 21)) * 10000, "neither netCDF nor GRIB"),
    ]:
        Path("in.nc.gz").write_bytes(content)
        found = tl.refused("inspect", "in.nc.gz", build=tl.PLAIN)
        assert message in found and "in.nc.gz" in found


def test_grib_is_found_behind_any_header():
    plain = tl.shared("data/reports/cosmo_tri13_2t.grib")
    header = b"GRIB index of a GRIB\0\0\0\1 file\n" + np.random.default_rng(0).bytes(300_000)
    Path("fc+000").write_bytes(header + plain.read_bytes())
    Path("fc+000.gz").write_bytes(gzip.compress(Path("fc+000").read_bytes(), 1))
    expected = made(plain)
    assert_holds(made("fc+000"), expected)
    assert_holds(made("fc+000.gz"), expected)


def test_a_compressed_composite_is_radar():
    plain = tl.shared("data/radar-knmi/RAD_NL25_RAP_5min_201008260000.h5")
    Path("a.h5.gz").write_bytes(gzip.compress(plain.read_bytes(), 1))
    one, other = (
        tl.run("inspect", path, "--pixels", "400:420,380", build=tl.PLAIN) for path in (plain, "a.h5.gz")
    )
    assert one["values"] == other["values"] and one["date"] == other["date"]


@pytest.mark.parametrize("name", ["radolan.bin", "radolan.bin.gz", "notes.zip"])
def test_an_unknown_file_is_told_the_formats(name):
    content = b"RY102050100000814BY1620134VS 3SW   2.13.1PR E-02INT   5GP 900x 900"
    Path("radolan.bin").write_bytes(content)
    Path("radolan.bin.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile("notes.zip", "w") as archive:
        archive.write("radolan.bin")
    for words in (["inspect", name], ["dataset", "create", name, "--output", "out.zarr"]):
        found = tl.refused(*words, build=tl.PLAIN)
        assert "Zarr, netCDF, GRIB" in found and "checkpoint" not in found


def add_bare(path, group, data, **attributes):
    """Variables without dimensions or coordinates of their own."""
    with netCDF4.Dataset(path, "a") as file:
        for name in data:
            variable = file.createVariable(f"{group}/{name}", "f4", data[name].dims)
            variable.setncatts(attributes)
            variable[:] = data[name].values


def test_groups_take_their_coordinates_from_above_or_by_a_path():
    data = weather(msl=1e5, sp=9e4)
    xr.Dataset(coords=data.coords).to_netcdf("above.nc")
    add_bare("above.nc", "a", data[["msl"]])
    add_bare("above.nc", "a/b", data[["sp"]])
    assert_holds(made("above.nc"), data)

    data.time.to_dataset(name="t").drop_vars("t").to_netcdf("paths.nc")
    with netCDF4.Dataset("paths.nc", "a") as file:
        for (name, values), units in zip(GRID.items(), ("degrees_north", "degrees_east"), strict=True):
            file.createDimension(name, len(values))
            variable = file.createVariable(f"grid/{name[:3]}", "f8", name)
            variable.units, variable[:] = units, values
    add_bare("paths.nc", "fields", data, coordinates="/grid/lat ../grid/lon")
    assert_holds(made("paths.nc"), data)


def test_groups_that_disagree_are_named_one_by_one():
    first, second = weather(1, msl=1e5), weather(2, msl=1e5)
    first.to_netcdf("in.nc", group="first")
    second.to_netcdf("in.nc", "a", group="second")
    found = tl.refused("dataset", "create", "in.nc", "--output", "out.zarr", build=tl.PLAIN)
    assert "in.nc/first and in.nc/second have different values" in found
    assert_holds(made("in.nc/second"), second)
    assert_holds(made("{dataset: in.nc/first}"), first)
    assert "no group /third" in tl.refused("inspect", "in.nc/third", build=tl.PLAIN)


def test_a_root_with_fields_takes_only_the_groups_that_add_to_it():
    data = weather(msl=1e5, sp=9e4)
    data[["msl"]].to_netcdf("in.nc")
    add_bare("in.nc", "more", data[["sp"]])
    weather(1, msl=1e5).isel(latitude=slice(5)).to_netcdf("in.nc", "a", group="nest")
    assert_holds(made("in.nc"), data)
    assert "such as in.nc/nest" in tl.run("inspect", "in.nc", build=tl.PLAIN)["log"]


# The array's type, its filters and its compressor.
CHAINS = [
    ("<f4", [], nc.LZ4()),
    ("<f4", [], nc.BZ2()),
    ("<f4", [], nc.LZMA()),
    ("<f4", [], nc.LZMA(format=lzma.FORMAT_ALONE)),
    ("<f4", [nc.BitRound(7)], nc.Blosc()),
    ("<f4", [nc.Quantize(1, "f4")], nc.Zstd()),
    ("<f8", [nc.Quantize(1, "f8", "f2")], None),
    ("<f4", [nc.Shuffle(4), nc.Zlib(), nc.Fletcher32()], None),
    (">f8", [nc.Fletcher32(), nc.Shuffle(4)], nc.GZip()),
    ("<f4", [nc.CRC32(), nc.Adler32(location="end")], nc.Blosc()),
    ("<f4", [], nc.Adler32()),
    ("<f4", [nc.Delta("f4")], nc.Blosc()),
    ("<f8", [nc.Delta("f8", "f4")], None),
    ("<f4", [nc.Delta("f4", "f8")], None),
    ("<i4", [nc.Delta("i4", "i2")], nc.LZMA()),
    (">i2", [nc.Delta(">i2")], None),
    ("<u2", [nc.Delta("u2")], None),
    ("<f4", [nc.FixedScaleOffset(270.1, 100, "f4", "i2")], nc.Blosc()),
    ("<f4", [nc.FixedScaleOffset(270.1, 0.7, "f4")], None),
    ("<f8", [nc.FixedScaleOffset(200, 10, "f8", ">u2"), nc.Delta(">u2"), nc.Shuffle(2)], nc.Zstd()),
    ("<f4", [nc.AsType("f8", "f4")], nc.Zlib()),
    ("<f8", [nc.AsType("i2", "f8")], None),
    ("|b1", [nc.PackBits()], nc.LZ4()),
]


def test_zarr_codecs_give_what_numcodecs_gives():
    data = weather(a=280)
    xr.Dataset(coords=data.coords).to_zarr("in.zarr", consolidated=False)
    group = zarr.open_group("in.zarr")
    for i, (dtype, filters, compressor) in enumerate(CHAINS):
        values = (data.a.values > 280 if dtype == "|b1" else data.a.values).astype(dtype)
        layout = {"chunks": (3, 7, 13), "filters": filters, "compressor": compressor, "fill_value": None}
        group.array(f"x{chr(97 + i)}", values, **layout).attrs["_ARRAY_DIMENSIONS"] = data.a.dims
    assert_holds(made("in.zarr"), {name: group[name][:] for name in group if name[0] == "x"})

    for name in ("xh", "xk"):
        chunk = Path(f"in.zarr/{name}/0.0.0")
        chunk.write_bytes(chunk.read_bytes()[:-1] + bytes([chunk.read_bytes()[-1] ^ 1]))
        words = ["--variable", name, "--date", "2024-03-01", "--at=55,5"]
        assert "damaged" in tl.refused("inspect", "in.zarr", *words, build=tl.PLAIN)


def test_filters_of_format_3_take_the_type_before_them():
    data = weather(msl=1e5)
    data.to_zarr("in.zarr", consolidated=False)
    chain = [nc.FixedScaleOffset(1e5, 8, "f4", "i2"), nc.Delta("i2"), nc.Shuffle(2), nc.BZ2(), nc.CRC32()]
    stored = data.msl.values
    for codec in chain:
        stored = codec.encode(stored)
    codecs = [
        {
            "name": "numcodecs.fixedscaleoffset",
            "configuration": {"offset": 1e5, "scale": 8, "astype": "int16"},
        },
        {"name": "numcodecs.delta", "configuration": {"dtype": "<i2"}},
        {"name": "bytes", "configuration": {"endian": "little"}},
        {"name": "numcodecs.shuffle", "configuration": {"elementsize": 2}},
        {"name": "numcodecs.bz2"},
        {"name": "numcodecs.crc32"},
    ]
    shape = data.msl.shape
    metadata = {
        "zarr_format": 3,
        "shape": shape,
        "data_type": "float32",
        "codecs": codecs,
        "fill_value": "NaN",
    }
    metadata |= {"chunk_grid": {"configuration": {"chunk_shape": shape}}, "dimension_names": data.msl.dims}
    shutil.rmtree("in.zarr/msl")
    Path("in.zarr/msl/c/0/0").mkdir(parents=True)
    Path("in.zarr/msl/c/0/0/0").write_bytes(bytes(stored))
    Path("in.zarr/msl/zarr.json").write_text(json.dumps(metadata))
    assert_holds(made("in.zarr"), {"msl": chain[0].decode(chain[0].encode(data.msl.values))})

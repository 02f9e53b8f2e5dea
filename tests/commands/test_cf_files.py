"""netCDF and Zarr as xarray, the Climate Data Store and weather services write them."""

import json
import shutil
import zipfile
from pathlib import Path

import netCDF4
import numcodecs
import numpy as np
import pytest
import tl
import xarray as xr
import zarr
from weather import AXES, HOUR, START, Made, fields, flat, value


def refusal(*words, **options):
    return tl.refused("dataset", "create", *words, "--output=refused.zarr", **{"build": tl.PLAIN, **options})


def test_layouts_packings_and_units_give_the_same_dataset():
    """Each file has one date."""
    whole = fields("t2m", hours=range(0, 66, 6))
    whole["t2m"] = (whole.t2m * 100).round().assign_attrs(units="K")
    whole.t2m[:, 1, 2] = np.nan
    dates = [whole.isel(time=[i]) for i in range(11)]
    Path("in/deep").mkdir(parents=True)
    Path("in/README").write_text("GRIB and netCDF files")
    dates[0].to_netcdf("in/plain.nc")
    dates[1].isel(latitude=slice(None, None, -1), longitude=slice(None, None, -1)).to_netcdf("in/reversed")
    dates[2].transpose("longitude", "time", "latitude").to_netcdf("in/deep/turned.nc")
    dates[3].assign_coords(longitude=whole.longitude % 360).sortby("longitude").to_netcdf("in/split.nc")
    packing = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 20.0, "_FillValue": -1}
    dates[4].to_netcdf("in/packed.nc", format="NETCDF3_64BIT", encoding={"t2m": packing})
    dates[5].rename(time="valid_time", latitude="lat", longitude="lon", t2m="2t").to_netcdf("in/names.nc")
    dates[6].isel(time=0).to_netcdf("in/scalar.nc")
    dates[7].assign(t2m=(dates[7].t2m.astype("f8") - 273.15).assign_attrs(units="degC")).to_netcdf("in/z.nc")
    dates[8].to_netcdf("entry.nc")
    with zipfile.ZipFile("in/zipped.nc", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("entry.nc")
    dates[9].to_netcdf(
        "in/unsigned.nc",
        encoding={"t2m": {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1, "scale_factor": 0.5}},
    )
    curved = dates[10].rename(latitude="y", longitude="x")
    north, east = xr.broadcast(curved.y, curved.x)
    curved = curved.assign_coords(
        nav_lat=north.assign_attrs(units="degrees_north"), nav_lon=east.T.assign_attrs(units="degrees_east")
    )
    curved.drop_vars(["y", "x"]).to_netcdf("in/curved.nc")
    made = Made("in")
    assert made.names == ["2t"] and made.metadata["2t"]["original_names"] == ["t2m"]
    assert made.group.attrs["field_shape"] == [4, 5] and list(made.longitudes[:5]) == [358, 359, 0, 1, 2]
    assert (made.dates == whole.time).all()
    np.testing.assert_allclose(made["2t"], flat(whole.t2m), atol=1e-9)


def test_zarr_2_in_each_encoding():
    encodings = {
        "blosc": {"chunks": (3, 3, 2)},
        "zlib": {"compressors": [numcodecs.Zlib()]},
        "gzip": {"compressors": [numcodecs.GZip()], "chunks": (1, 4, 1)},
        "zstd": {"compressors": [numcodecs.Zstd()], "dtype": "f8"},
        "raw": {"compressors": None, "_FillValue": -5.0, "chunks": (1, 2, 5)},
    }
    for encoding in encodings.values():
        if "compressors" in encoding:
            encoding["compressor"] = (encoding.pop("compressors") or [None])[0]
    data = fields(*encodings).assign_coords(expver=("time", ["0001"] * 4))
    data.raw[1, :2] = np.nan
    data.to_zarr("in.zarr", encoding=encodings)
    Path("in.zarr/raw/1.0.0").unlink(missing_ok=True)
    odd = zarr.open_group("in.zarr").array(
        "odd",
        data.zlib.values,
        order="F",
        dtype=">f4",
        chunks=(3, 3, 3),
        fill_value=None,
        dimension_separator="/",
    )
    odd.attrs["_ARRAY_DIMENSIONS"] = AXES
    made = Made("in.zarr")
    for name in [*encodings, "odd"]:
        np.testing.assert_array_equal(made[name], flat(data.get(name, data.zlib)))
    Path("in.zarr/zstd/0.0.0").write_bytes(Path("in.zarr/zstd/0.0.0").read_bytes()[:-3])
    assert "zstd/0.0.0 is truncated" in tl.refused("inspect", "in.zarr")


def test_zarr_3_in_each_encoding():
    expected = (100.0 * np.arange(3)[:, None, None] + 10 * np.arange(4)[:, None] + np.arange(5)).reshape(
        3, -1
    )
    expected[0, 0] = np.nan
    made = Made(tl.ROOT / "tests/data/zarr3")
    assert len(made.names) == 6 and (made.dates == START + np.arange(3) * 6 * HOUR).all()
    for name in made.names:
        np.testing.assert_array_equal(made[name], expected)
    shutil.copytree(tl.ROOT / "tests/data/zarr3", "bad")
    chunk = Path("bad/tiles/c/0/0/0")
    chunk.write_bytes(chunk.read_bytes()[:-1] + bytes([chunk.read_bytes()[-1] ^ 1]))
    assert "tiles/c/0/0/0 is truncated or damaged" in refusal("bad")
    metadata = json.loads(Path("bad/default/zarr.json").read_text())
    Path("bad/default/zarr.json").write_text(json.dumps({**metadata, "shape": [3, 4, 10**12]}))
    assert "outside 1 to" in refusal("bad")
    Path("bad/default/zarr.json").write_text("[" * 100_000)
    assert "zarr.json is damaged" in refusal("bad")


def with_times(path, units, numbers, calendar=None, dtype="f8"):
    attributes = {"units": units, **({"calendar": calendar} if calendar else {})}
    data = fields("msl", hours=range(len(numbers)))
    data.assign_coords(time=("time", np.array(numbers, dtype), attributes)).to_netcdf(path)


def test_times_in_any_units():
    cases = [
        ("hours since 1-1-1 00:00:0.0", "standard", "f8"),
        ("days since 0001-01-01", "proleptic_gregorian", "f8"),
        ("Hours since 1900-01-01 00:00:00.0", "gregorian", "i4"),
        ("seconds since 1970-01-01 01:00:00 +01:00", None, "i8"),
        ("minutes since 2019-12-31T18:30:00Z", None, "i2"),
        ("days since 2019-06-01", None, "f4"),
        ("days since 1850-03-01", "noleap", "f8"),
        ("milliseconds since 2000-01-01 00:00 UTC", None, "i8"),
    ]
    dates = (START + np.arange(len(cases)) * HOUR).astype("M8[s]")
    for i, (units, calendar, dtype) in enumerate(cases):
        with_times(
            f"{i}.nc",
            units,
            [netCDF4.date2num(dates[i].item(), units, calendar or "standard")],
            calendar,
            dtype,
        )
    made = Made("?.nc")
    assert list(made.dates) == list(dates) and made.report["missing"] == 0


def test_levels_members_and_names():
    data = fields("t", "z", "geopotential", "vo850", "u100", "temp", "odd", "soil")
    data["t"] = data.t * xr.DataArray([1, 2], {"plev": ("plev", [85000, 50000], {"units": "Pa"})})
    data["geopotential"] = data.geopotential * xr.DataArray([1], {"level": [500]})
    data["temp"] = (
        data.temp * xr.DataArray([1], {"height0": ("height0", [2], {"units": "m"})})
    ).assign_attrs(standard_name="air_temperature")
    data["odd"] = data.odd * xr.DataArray([1, 2, 3], {"number": [0, 1, 5]})
    data["soil"] = data.soil * xr.DataArray([1, 2], {"layer": [1, 2]})
    data["lsm"] = data.z.isel(time=0, drop=True)
    data.assign_coords(height=((), 10, {"units": "m"})).drop_vars("z").to_netcdf("in.nc")
    made = Made("in.nc", "--rename=odd=even,geopotential=phi")
    assert " ".join(made.names) == "100u 2t even lsm phi_500 soil_layer1 soil_layer2 t_500 t_850 vo_850"
    assert made.metadata["t_500"]["mars"] == {"param": "t", "levtype": "pl", "levelist": 500}
    assert made.group.attrs["constant_fields"] == ["lsm"] and made.data.shape == (4, 10, 3, 20)
    assert made.metadata["phi_500"]["original_names"] == ["geopotential", "geopotential_500", "z_500"]
    np.testing.assert_allclose(made["t_500"], flat(data.t.isel(plev=1)))
    np.testing.assert_allclose(made.data[:, 2, 2], flat(data.odd.isel(number=2)))
    assert (made.data[:, 1, 2] == made["2t"]).all() and (made["lsm"] == data.lsm.values.ravel()).all()
    for path in ("in.nc", "made.zarr"):
        found = value(path, "odd", (48.8, 359.2), "--date=2020-01-01T06", "--member=2")
        assert found["value"] == pytest.approx(float(data.odd[1, 1, 1, 2])) and found["latitude"] == 49
    assert "one of: t_850, t_500" in tl.refused(
        "inspect", "in.nc", "--variable=t", "--at=0,0", build=tl.PLAIN
    )


def test_versions_are_merged_and_gaps_are_listed():
    data = fields("msl", "sp", hours=[0, 6, 12, 24, 30, 36])
    versions = xr.concat([data.msl.where(data.time < data.time[2]), data.msl + 1], "expver")
    data.sp[4] = np.nan
    data.assign(msl=versions.assign_coords(expver=[1, 5])).to_netcdf("in.nc")
    made = Made("in.nc", "--statistics-end=2020-01-01", build=tl.PLAIN)
    assert made.group.attrs["missing_dates"] == ["2020-01-01T18:00:00", "2020-01-02T06:00:00"]
    np.testing.assert_allclose(made["msl"][[0, 2, 6]], flat(data.msl)[[0, 2, 5]] + [[0], [1], [1]], rtol=1e-6)
    assert made.group["mean"][1] == pytest.approx(flat(data.sp)[:3].astype(float).mean())


def test_sums_with_bounds_since_midnight_and_since_the_start():
    hourly = fields("tp", hours=range(1, 49))
    ends = hourly.time.values
    bounded = hourly.assign(bounds=(("time", "two"), np.stack([ends - HOUR, ends], 1))).assign_coords(
        time=("time", ends - np.timedelta64(30, "m"), {"bounds": "bounds"})
    )
    bounded.to_netcdf("bounded.nc", encoding={"time": {"units": "minutes since 2020-01-01"}})
    daily = flat(hourly.tp).reshape(2, 24, -1).cumsum(1).reshape(48, 4, 5)
    hourly.assign(cp=(AXES, daily, {"GRIB_stepType": "accum"})).drop_vars("tp").to_netcdf("land.nc")
    running = hourly.cumsum("time").assign_coords(time=hourly.time, forecast_reference_time=START)
    running.rename(tp="snowfall_amount_acc").assign(
        snowfall_amount_acc=lambda d: d.snowfall_amount_acc.assign_attrs(cell_methods="time: sum")
    ).to_netcdf("run.nc")
    made = Made("bounded.nc", "land.nc", "run.nc", "--frequency=6h", "--accumulated-over=day")
    assert len(made.names) == 3 and made.dates[0] == START + 6 * HOUR
    for name in made.names:
        assert made.metadata[name]["period"] == [0, 6] and made.metadata[name]["process"] == "accumulation"
        np.testing.assert_allclose(made[name], flat(hourly.tp).reshape(8, 6, -1).sum(1), atol=1e-5)


def test_forecasts_by_start_and_step():
    data = fields("msl", hours=[0, 12]).msl + xr.DataArray([0, 10, 20], {"step": np.array([0, 6, 12]) * HOUR})
    data.to_dataset(name="msl").to_netcdf("in.nc")
    made = Made("in.nc", "--min-lead=6h", build=tl.PLAIN)
    assert list(made.dates) == list(START + np.array([6, 12, 18, 24]) * HOUR)
    assert list(made["msl"][:, 0] // 10) == [1, 2, 1, 2]


def test_static_fields_from_other_grids_and_dates():
    fields("msl").to_netcdf("a.nc")
    wide = xr.Dataset(coords={"lat": np.arange(40, 60, 0.5), "lon": np.arange(0, 360, 0.5)})
    wide.assign(orog=wide.lat * 1000 + wide.lon).to_netcdf("fine.nc")
    wide.assign(lsm=wide.lat * 1000 + wide.lon).assign_coords(lat=wide.lat + 0.1).to_netcdf("shifted.nc")
    fields("roughness", hours=[999]).to_netcdf("once.nc")
    assert "--regrid nearest" in refusal("a.nc", "shifted.nc")
    assert "--static" in refusal("a.nc", "once.nc")
    made = Made("*.nc", "--regrid=nearest", "--static=roughness")
    assert made.group.attrs["constant_fields"] == ["lsm", "orog", "roughness"]
    assert (made["orog"] == made.latitudes * 1000 + made.longitudes).all() and (
        made["lsm"] == made["orog"]
    ).all()


def test_files_that_overlap():
    data = fields("msl")
    data.to_netcdf("a.nc")
    data.isel(time=[3]).to_netcdf("b.nc")
    (data.isel(time=[0]) + 1).to_netcdf("c.nc")
    found = refusal("a.nc", "b.nc", "c.nc")
    assert "a.nc and c.nc have different values of msl for 2020-01-01T00" in found and "--duplicates" in found
    assert not list(Path().glob("*refused*"))
    made = Made("a.nc", "b.nc", "c.nc", "--duplicates=last", build=tl.PLAIN)
    np.testing.assert_allclose(
        made["msl"] - flat(data.msl), np.broadcast_to([[1], [0], [0], [0]], (4, 20)), atol=1e-6
    )


def truncated(file_format):
    fields("msl").to_netcdf("in.nc", format=file_format)
    Path("in.nc").write_bytes(Path("in.nc").read_bytes()[:-8])


def huge():
    with netCDF4.Dataset("in.nc", "w") as file:
        for name in ("lat", "lon"):
            file.createDimension(name, 50_000)
            file.createVariable(name, "f4", name)
        file.createVariable("msl", "f4", ("lat", "lon"), chunksizes=(10, 10))


FAULTS = {
    "its calendar is 360_day": lambda: with_times("in.nc", "days since 2000-01-01", [0, 1], "360_day"),
    "'months since 2000-01-01'; give them in units of a fixed": lambda: with_times(
        "in.nc", "months since 2000-01-01", [0, 1]
    ),
    "the axis time of msl has no dates": lambda: fields("msl").drop_vars("time").to_netcdf("in.nc"),
    "it is truncated": lambda: truncated("NETCDF3_CLASSIC"),
    "if it is truncated or damaged": lambda: truncated("NETCDF4"),
    "neither netCDF nor GRIB": lambda: Path("in.nc").write_text("<html>Log in</html>"),
    "msl has over 67108864 points": huge,
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_file_is_named(message):
    FAULTS[message]()
    found = refusal("in.nc")
    assert message in found and "in.nc" in found

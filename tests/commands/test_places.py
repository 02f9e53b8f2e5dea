"""Datasets and radar share their projections, their CF axes and their way through folders."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import pytest
import tl
import xarray as xr
from weather import Made

ROWS, COLUMNS = 5, 7
START = pd.Timestamp("2021-07-04 12:00")
RAIN = np.random.default_rng(1).random((3, ROWS, COLUMNS), "f4")
# A PROJ string, and the x and y at which the grid starts.
MAPS = {
    "lambert": ("+proj=lcc +lat_1=49 +lat_2=52 +lat_0=50 +lon_0=4 +x_0=6e5 +y_0=7e5 +ellps=GRS80", 1e5, 9e5),
    "southern": ("+proj=lcc +lat_1=-40 +lat_2=-40 +lat_0=-41 +lon_0=175 +R=6371229", 4.1e5, 0),
    "polar": ("+proj=stere +lat_0=90 +lon_0=25 +lat_ts=60 +ellps=krass", -4e5, -3e6),
    "antarctic": ("+proj=stere +lat_0=-90 +lon_0=10 +k_0=0.97 +x_0=2e6 +ellps=WGS84", 1e6, 1e6),
    "mercator": ("+proj=merc +lat_ts=20 +lon_0=100 +y_0=-1e5 +ellps=WGS84", 2e5, 1e6),
    "azimuthal": ("+proj=laea +lat_0=55 +lon_0=10 +x_0=1950000 +y_0=-2100000 +ellps=WGS84", 15e5, -1e6),
    "rotated": ("+proj=ob_tran +o_proj=longlat +o_lat_p=40 +o_lon_p=5 +lon_0=10 +R=6371229", 4.9, 3),
}


def inspect(*words, **options):
    return tl.run("inspect", *words, build=tl.PLAIN, **options)


def rain(y, x, names=("y", "x"), units="km", minutes=(0, 5, 10)):
    axes = {
        "time": START + pd.to_timedelta(minutes, "min"),
        names[0]: (names[0], y, {"units": units}),
        names[1]: (names[1], x, {"units": units}),
    }
    return xr.Dataset({"rain": (tuple(axes), RAIN, {"units": "mm h-1"})}, axes)


def on_map(name, as_string=False, **options):
    """The rain on one of the maps, and by pyproj the latitudes and longitudes of its pixels."""
    text, left, top = MAPS[name]
    crs = pyproj.CRS(text)
    step, unit = (0.03, 1) if name == "rotated" else (3000, 1000)
    x, y = left + step * np.arange(COLUMNS), top - step * np.arange(ROWS)
    ground = crs.source_crs if name == "rotated" else crs.geodetic_crs
    east, north = pyproj.Transformer.from_crs(crs, ground, always_xy=True).transform(*np.meshgrid(x, y))

    data = rain(y / unit, x / unit, units="degrees" if name == "rotated" else "km", **options)
    if as_string:
        return data.assign_attrs(proj4=text), north, east
    mapping = {key: value / unit if "false_" in key else value for key, value in crs.to_cf().items()}
    if name in ("polar", "antarctic"):
        mapping["latitude_of_projection_origin"] = 90 if name == "polar" else -90
    data.rain.attrs["grid_mapping"] = "crs"
    return data.assign(crs=((), 0, mapping)), north, east


def assert_both_place(path, north, east):
    made = Made(path, build=tl.PLAIN)
    # A dataset's map runs from the south, unless its rows are parallels.
    rows = slice(None, None, 1 if np.ptp(north[0]) == 0 else -1)
    np.testing.assert_allclose(made.latitudes, north[rows].ravel(), atol=1e-8, rtol=0)
    np.testing.assert_allclose((made.longitudes - east[rows].ravel() + 180) % 360, 180, atol=1e-8, rtol=0)

    found = inspect(path, "--radar", f"--date={START}", f"--at={north[1, 5]},{east[1, 5]}")
    assert (found["row"], found["column"], found["value"]) == (1, 5, pytest.approx(RAIN[0, 1, 5]))
    assert found["latitude"] == pytest.approx(north[1, 5], abs=1e-8)
    assert (found["longitude"] - east[1, 5] + 180) % 360 == pytest.approx(180, abs=1e-8)


@pytest.mark.parametrize("as_string", [False, True], ids=["mapping", "string"])
@pytest.mark.parametrize("name", MAPS)
def test_each_projection_serves_datasets_and_radar(name, as_string):
    data, north, east = on_map(name, as_string)
    data.to_netcdf("in.nc")
    assert_both_place("in.nc", north, east)


def test_axes_and_mappings_in_other_spellings():
    data, north, east = on_map("azimuthal", names=("Northing", "Easting"))
    data.rain.attrs["grid_mapping"] = "crs: Easting Northing"
    data.Northing.attrs["units"] = data.Easting.attrs["units"] = "KM"
    data.to_netcdf("in.nc")
    assert_both_place("in.nc", north, east)


def test_kilometres_without_units_give_no_places():
    data = on_map("lambert")[0]
    del data.x.attrs["units"], data.y.attrs["units"]
    data.to_netcdf("in.nc")
    report = inspect("in.nc")
    assert not report["has_places"] and "axis x is no length" in report["no_dataset"]


def test_proj_needs_no_data_and_keeps_quiet():
    on_map("azimuthal")[0].to_netcdf("in.nc")
    Path("empty").mkdir()
    report = inspect("in.nc", env={"PROJ_DATA": "empty", "PROJ_DEBUG": "3", "PROJ_NETWORK": "ON"})
    assert (report["kind"], report["log"]) == ("dataset", "")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("+init=epsg:3035", "+init"),
        ("+proj=laea +lat_0=55 +nadgrids=shift.gsb", "+nadgrids"),
        ("+proj=merc +geoidgrids=geoid.gtx", "+geoidgrids"),
        ("+proj=pipeline +step +proj=merc", "+proj=pipeline"),
        ("+proj=tinshift +file=shift.json", "+proj=tinshift"),
    ],
)
def test_a_proj_string_that_would_open_files_is_refused_by_name(text, named):
    rain(np.arange(ROWS), np.arange(COLUMNS)).assign_attrs(proj4=text).to_netcdf("in.nc")
    report = inspect("in.nc")
    assert (report["kind"], report["has_places"]) == ("radar", False)
    assert f"has {named}, " in report["no_dataset"] and f"has {named}, " in report["log"]


def test_the_null_grid_of_web_maps_is_no_file():
    data, north, east = on_map("mercator", as_string=True)
    data.assign_attrs(proj4=data.proj4 + " +nadgrids=@null").to_netcdf("in.nc")
    assert_both_place("in.nc", north, east)


@pytest.mark.parametrize(
    ("minutes", "since", "step"), [((0, 2.5, 5), "2021-07-01", "2m30s"), ((1, 2, 3), "2000-01-01", "1m")]
)
def test_times_in_single_precision(minutes, since, step):
    """Half minutes are kept where the precision tells them apart. After 21 years it is 42 seconds."""
    data = on_map("lambert", minutes=minutes)[0]
    days = (data.time - np.datetime64(since)) / np.timedelta64(1, "D")
    data.assign_coords(time=("time", days.values.astype("f4"), {"units": f"days since {since}"})).to_netcdf(
        "in.nc"
    )
    radar, dataset = inspect("in.nc", "--radar"), inspect("in.nc")
    assert (radar["step"], dataset["frequency"]) == (step, step)
    assert pd.Timestamp(radar["first"]) == pd.Timestamp(dataset["first"]) == data.time.values[0]


def test_a_time_for_each_field_counts_before_a_lone_one():
    on_map("lambert")[0].assign_coords(valid_time=np.datetime64("2021-07-03", "ns")).to_netcdf("in.nc")
    assert inspect("in.nc", "--radar")["frames"] == inspect("in.nc")["dates"] == 3


def test_folders_are_walked_alike():
    Path("data/deep").mkdir(parents=True)
    on_map("lambert")[0].to_netcdf("data/deep/a.nc")
    Path("data/b.nc.part").write_bytes(Path("data/deep/a.nc").read_bytes()[:3000])
    os.mkfifo("data/pipe")

    for path in ("data", "data/*", "~/data/*"):
        home = {"env": {"HOME": str(Path.cwd())}}
        assert inspect(path, "--radar", **home)["frames"] == inspect(path, **home)["dates"] == 3
    for reader in ([], ["--radar"]):
        assert "matches no file" in tl.refused("inspect", "data/*.grib", *reader, build=tl.PLAIN)

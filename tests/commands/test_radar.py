"""Radar composites, against h5py, xarray and PROJ: real files, and files as other producers write them."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import tl
import xarray as xr

KNMI = "data/radar-knmi/RAD_NL25_RAP_5min_201008260400.h5"
EUROPE = "+proj=laea +lat_0=55.0 +lon_0=10.0 +x_0=1950000.0 +y_0=-2100000.0 +units=m +ellps=WGS84"
ROWS, COLUMNS = 6, 9
# Grids of 2 km. By PROJ 9: their lower left and upper right corners, and the centre of the pixel (4, 7).
GRIDS = [
    (EUROPE, (64.50708842, 0.61241818), (64.63586885, 0.94758901), (64.55207956, 0.91206425)),
    (
        "+proj=lcc +lat_1=49.8 +lat_2=51.2 +lat_0=50.8 +lon_0=4.4 +x_0=649328 +y_0=665262 +ellps=GRS80",
        (51.89219631, 3.00328566),
        (52.00276391, 3.26199154),
        (51.92148678, 3.22040545),
    ),
    (
        "+proj=stere +lat_0=90N +lon_0=25E +lat_ts=60 +a=6371288 +x_0=380886.3 +y_0=3395677.9 +no_defs",
        (65.88977985, 20.02360103),
        (66.01388054, 20.40680141),
        (65.9289349, 20.355499),
    ),
    (
        "+proj=merc +lat_ts=0 +lon_0=0 +k=1.0 +x_0=-1254222 +y_0=-6702777 +a=6378137.0 +b=6378137.0",
        (50.93211102, 12.0),
        (51.0, 12.16169675),
        (50.94909257, 12.13474729),
    ),
]
START = pd.Timestamp("2021-07-04 12:00")
RAW = np.random.default_rng(1).integers(1, 200, (3, ROWS, COLUMNS)).astype("u1")
RAW[:, 0, 1], RAW[:, 2, 3] = 255, 0


def plain(*words):
    return tl.run("inspect", *words, build=tl.PLAIN)


def refused(*words, **options):
    return tl.refused("inspect", *words, **{"build": tl.PLAIN, **options})


def frame(path, *words, **options):
    return np.array(tl.run("inspect", path, "--pixels=:,:", *words, **options)["values"], float)


def rain(raw, a=200, b=1.6):
    """Of bytes that count half decibels from -32, with 0 for no echo and 255 for no data."""
    dbz = raw / 2 - 32
    return np.where(raw == 255, np.nan, np.where(dbz <= -30, 0, (10 ** (dbz / 10) / a) ** (1 / b)))


def same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def minutes(*counts):
    return START + pd.to_timedelta(counts, "min")


def test_knmi_gives_what_h5py_and_proj_give():
    path = tl.shared(KNMI)
    report = tl.run("inspect", path.parent)
    assert (report["format"], report["shape"], report["pixel_km"]) == ("KNMI HDF5", [765, 700], 1)
    assert (report["frames"], report["step"], report["period"], report["events"]) == (92, "5m", "5m", 1)
    with h5py.File(path) as file:
        raw = file["image1/image_data"][:]
    assert report["masked_share"] == pytest.approx((raw == 65535).mean(), abs=0.01)
    depth = np.where(raw == 65535, np.nan, raw * 0.01)
    same(frame(path.parent, "--date=2010-08-26T04:00", build=tl.PLAIN), depth * 12)
    found = plain(path, "--variable=image1", "--at=52.350381,4.945629")  # by PROJ
    assert (found["row"], found["column"], found["distance_km"]) == (400, 350, 0)
    assert found["value"] == pytest.approx(depth[400, 350])


def test_knmi_reflectivity_calls_dry_pixels_missing():
    shutil.copyfile(tl.shared(KNMI), "PCP.H5")
    with h5py.File("PCP.H5", "r+") as file:
        del file["image1/image_data"]
        file["image1/image_data"] = RAW[0]
        file["image1"].attrs["image_geo_parameter"] = np.bytes_("REFLECTIVITY_[DBZ]")
        file["image1/calibration"].attrs.update(
            calibration_formulas="GEO = 0.500000 * PV + -32.000000",
            calibration_missing_data=0,
            calibration_out_of_image=255,
        )
    same(frame("PCP.H5"), rain(RAW[0]))


def test_fmi_gives_what_xarray_gives():
    folder = tl.shared("data/radar-fmi")
    report = plain(folder, "--radar")
    assert (report["shape"], report["pixel_km"], report["has_places"]) == ([613, 380], 2, False)
    assert [(e["name"], e["frames"]) for e in report["first_events"]] == [
        ("2016-09-28T14:45:00", 40),
        ("2017-05-09T10:45:00", 40),
    ]
    dbz = xr.open_dataset(folder / "fmi_20170509.nc").dbz.sel(time="2017-05-09T12:00").values
    same(frame(folder, "--date=2017-05-09 12:00", "--variable=dbz", build=tl.PLAIN), dbz)
    same(frame(folder, "--date=2017-05-09 12:00", build=tl.PLAIN), rain((dbz + 32) * 2))


def odim(path, raw=RAW[0], time=START, quantity="DBZH", grid=GRIDS[0], kind="COMP", **what):
    """The calibration is spread over the levels, and the most local wins."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        stamp = {"date": np.bytes_(f"{time:%Y%m%d}"), "time": np.bytes_(f"{time:%H%M%S}")}
        file.create_group("what").attrs.update(object=np.bytes_(kind), nodata=255.0, **stamp)
        corners = dict(zip(["LL_lat", "LL_lon", "UR_lat", "UR_lon"], grid[1] + grid[2], strict=True))
        file.create_group("where").attrs.update(projdef=grid[0], xscale=2e3, yscale=2e3, **corners)
        file["dataset1/data1/data"] = raw * 0
        file.create_group("dataset1/data1/what").attrs["quantity"] = "QIND"
        file.create_group("dataset1/what").attrs.update(gain=9.0, offset=-32.0, undetect=0.0)
        file.create_dataset("dataset1/data2/data", data=raw, compression="gzip")
        file.create_group("dataset1/data2/what").attrs.update({"quantity": quantity, "gain": 0.5, **what})


def test_odim_quantities_become_rain_rates():
    odim("z.h5")
    with h5py.File("z.h5", "r+") as file:
        file.create_group("how").attrs.update(zr_a=316.0, zr_b=1.5)
    same(frame("z.h5"), rain(RAW[0], 316, 1.5))
    rates = np.select([RAW[0] == 255, RAW[0] == 0], [-9999000.1, -8888000.1], RAW[0]).astype("f4")
    odim("r.hdf", rates, quantity="RATE", offset=0, nodata=-9999000.1, undetect=-8888000.1)
    halves = np.where(RAW[0] == 255, np.nan, RAW[0] / 2)
    same(frame("r.hdf", build=tl.PLAIN), halves)
    period = {"startdate": "20210704", "starttime": "120000", "enddate": "20210704", "endtime": "121500"}
    odim("a.h5", quantity="ACRR", offset=0, **period)
    same(frame("a.h5", "--date=2021-07-04T12:15", build=tl.PLAIN), halves * 4)


@pytest.mark.parametrize("grid", GRIDS, ids=lambda grid: grid[0].split()[0])
def test_odim_places_are_those_of_proj(grid):
    odim("z.h5", grid=grid)
    found = plain("z.h5", "--variable=dbzh", "--at={},{}".format(*grid[3]))
    assert (found["latitude"], found["longitude"]) == pytest.approx(grid[3], abs=1e-7)
    assert found["value"] == RAW[0, 4, 7] / 2 - 32


def test_a_folder_as_archives_are_kept():
    """With seconds of jitter, a copy, a gap, a later event, a polar volume, notes and a broken download."""
    for i, time in enumerate(minutes(0, 5, 10, 25, 30, 95, 100)):
        odim(
            f"radar/{i % 2}/{9 - i}.{'H5' if i % 3 else 'hdf'}",
            time=time + np.timedelta64(i * 7 % 9 - 3, "s"),
        )
    shutil.copy("radar/0/9.hdf", "radar/copy")
    odim("radar/volume.h5", kind="PVOL")
    for name in ("notes.txt", "next.h5.part", "._9.h5"):
        Path("radar", name).write_text("other")
    report = tl.run("inspect", "radar")
    assert [(e["name"], e["frames"], e["missing"]) for e in report["first_events"]] == [
        ("2021-07-04T12:00:00", 5, 2),
        ("2021-07-04T13:35:00", 2, 0),
    ]
    assert (report["step"], report["gaps"], report["duplicate_frames"]) == ("5m", 1, 1)
    assert "volume.h5: its ODIM object is PVOL" in report["log"]
    assert plain("radar/1/*.H5")["frames"] == 2
    assert "none at 2021-07-04T12:15" in refused("radar", "--pixels=0,0", "--date=2021-07-04T12:15")
    assert "polar volume" in refused("radar/volume.h5")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"raw": RAW[1], "time": START}, "different frames for 2021-07-04T12:00"),
        ({"raw": RAW[0, 1:]}, "has 5 by 9"),
        ({"grid": GRIDS[1]}, "km apart"),
        ({"quantity": "RATE"}, "has RATE in mm/h; set --variable"),
        ({}, "b.h5: it is truncated"),
    ],
)
def test_files_that_do_not_belong_together_are_named(other, message):
    odim("radar/a.h5")
    odim("radar/b.h5", **{"time": minutes(5)[0], **other})
    if not other:
        Path("radar/b.h5").write_bytes(Path("radar/b.h5").read_bytes()[:-300])
    found = refused("radar", build=tl.PLAIN if other else tl.SANITIZED)
    assert message in found and "b.h5" in found


def sevir(path, values, ids=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["vil"] = values
        if ids:
            file["id"] = np.array(ids, "S")


def test_sevir_takes_its_times_from_the_catalogue():
    values = np.random.default_rng(2).integers(0, 256, (3, 128, 128, 25), "u1")
    name = "vil/2019/SEVIR_VIL_STORMEVENTS_2019_0101_0630.h5"
    sevir(f"sevir/data/{name}", values)
    with h5py.File("sevir/data/IR069.h5", "w") as file:
        file["ir069"] = values[:1]
    report = plain("sevir")
    assert (report["quantity"], report["pixel_km"], report["step"], report["events"]) == ("vil", 3, "10m", 3)
    assert report["first"] == "1900-01-01T00:00:00" and "no CATALOG.csv" in report["log"]

    rows = [("S2", name, 0, "vil", "2019-06-02 18:00:00"), ("S1", name, 1, "vil", "2019-06-01 03:01:00")]
    table = pd.DataFrame(
        [*rows, ("S9", name, 2, "ir069", "")],
        columns=["id", "file_name", "file_index", "img_type", "time_utc"],
    )
    table.insert(0, "event_type", 'Wind, "strong"')
    table["minute_offsets"] = [":".join(map(str, range(first, 125, 5))) for first in (-120, -121, -120)]
    table.to_csv("sevir/CATALOG.csv", index=False, lineterminator="\r\n", encoding="utf-8-sig")
    found = tl.run("inspect", "sevir", "--pixels=:,:", "--date=2019-06-01T01:30")
    assert found["event"] == "S1" and "left out 1 events" in found["log"]
    northward = values[1, ::-1, :, 3]
    same(np.array(found["values"], float), np.where(northward == 255, np.nan, northward))

    sevir("sevir/chosen.h5", np.zeros((2, 384, 384, 49), "u1"), ["S1", "S2"])
    report = plain("sevir/chosen.h5")
    assert (report["pixel_km"], report["step"]) == (1, "5m")
    assert [(e["name"], e["first"], e["last"]) for e in report["first_events"]] == [
        ("S1", "2019-06-01T01:00:00", "2019-06-01T05:00:00"),
        ("S2", "2019-06-02T16:00:00", "2019-06-02T20:00:00"),
    ]


def composite(scale=1.0, name="rain", **attributes):
    """The rain of RAW, north first."""
    axes = {
        "time": minutes(0, 5, 10),
        "y": ("y", -1000 - 2.0 * np.arange(ROWS), {"units": "km"}),
        "x": ("x", 1500 + 2.0 * np.arange(COLUMNS), {"units": "km"}),
    }
    return xr.Dataset({name: (tuple(axes), rain(RAW) * scale, {"units": "mm h-1", **attributes})}, axes)


def places():
    """Of a tilted grid that has the pixel (4, 7) where the others have it."""
    row, column = np.mgrid[-4 : ROWS - 4, -7 : COLUMNS - 7]
    return GRIDS[0][3][0] - 0.018 * row + 0.002 * column, GRIDS[0][3][1] + 0.04 * column + 0.004 * row


def turned(data):
    return data.isel(x=slice(None, None, -1), y=slice(None, None, -1)).transpose("x", "y", "time", ...)


def with_a_mapping():
    data = composite(1 / 3600, "pr", units="kg m-2 s-1", grid_mapping="crs")
    mapping = {
        "grid_mapping_name": "lambert_azimuthal_equal_area",
        "false_easting": 1950,
        "false_northing": -2100,
        "latitude_of_projection_origin": 55,
        "longitude_of_projection_origin": 10,
    }
    data = data.assign(crs=((), 0, mapping), wind=data.pr.assign_attrs(units="m s-1"))
    turned(data).isel(time=[2, 0, 1]).to_netcdf("radar/a.NC", encoding={"pr": {"zlib": True}})


def with_places_alone():
    data = composite(1 / 12, "RR", units="MM/5min").drop_vars(["x", "y"])
    data = data.assign_coords(lat=(("y", "x"), places()[0]), lon=(("x", "y"), places()[1].T))
    data = turned(data).rename(x="i", y="j").expand_dims("height")
    data.to_netcdf("radar/a.nc", format="NETCDF3_CLASSIC", encoding={"RR": {"_FillValue": -999.0}})


def as_sums_in_many_files():
    """Each is stamped with the start of a period that is longer than the step."""
    data = composite(1 / 4, "sum", units="kg m-2", standard_name="precipitation_amount")
    data.attrs["projection"] = EUROPE
    for i, end in enumerate(data.time.values):
        start = end - np.timedelta64(15, "m")
        one = data.isel(time=i).assign_coords(time=((), start, {"bounds": "period"}))
        one.assign(period=("two", [start, end])).to_netcdf(
            f"radar/{9 - i}.nc",
            encoding={name: {"units": "days since 1900-01-01", "dtype": "f8"} for name in ("time", "period")},
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("save", [with_a_mapping, with_places_alone, as_sums_in_many_files])
def test_netcdf_means_the_same_however_it_is_saved(save):
    Path("radar").mkdir()
    save()
    same(frame("radar", "--date=2021-07-04T12:05"), rain(RAW[1]))
    found = plain("radar", "--date=2021-07-04T12:10", "--radar", "--at={},{}".format(*GRIDS[0][3]))
    assert (found["row"], found["column"], found["distance_km"]) == (4, 7, 0)


def test_packing_leaves_dry_pixels_dry_and_flags_masked():
    """No step of this packing falls on 0."""
    data = composite(valid_range=np.array([-32000, 32000], "i2"))
    data.rain.values[data.rain.values > 3000] = 3000
    data.rain[0, 5, 5] = 3220
    packing = {"dtype": "i2", "scale_factor": 0.05, "add_offset": 1600.02, "_FillValue": 32767}
    data["rain"] = data.rain.where(~((data.rain > 0) & (data.rain < 1)), 1)
    data.to_netcdf("packed.nc", encoding={"rain": packing})
    expected = xr.load_dataset("packed.nc").rain[0].values
    found = frame("packed.nc", "--date=2021-07-04T12", build=tl.PLAIN)
    assert expected[2, 3] > 0 and expected[5, 5] > 0
    expected[data.rain[0] == 0], expected[5, 5] = 0, np.nan
    same(found, expected)


def test_long_runs_are_cut_at_midnight():
    times = pd.date_range("2021-01-01 20:00", periods=51, freq="h").append(
        pd.date_range("2021-02-01 20:00", periods=49, freq="h").delete([5, 6])
    )
    axes = {"time": times, "lat": [60, 60.01], "lon": [359.98, 0]}
    xr.Dataset({"dBZ": (tuple(axes), np.zeros((len(times), 2, 2)))}, axes).to_netcdf("long.nc")
    report = plain("long.nc", "--radar")
    assert [e["frames"] for e in report["first_events"]] == [4, 24, 23, 47]
    assert report["pixel_km"] == 1.11


def test_an_unclear_variable_is_asked_for():
    data = composite()
    data.assign(precip=data.rain * 2).to_netcdf("two.nc")
    assert "set --variable to one of: rain, precip" in refused("two.nc", "--radar")
    same(frame("two.nc", "--variable=PRECIP", "--date=202107041200", build=tl.PLAIN), 2 * rain(RAW[0]))
    composite(name="field", units="mm").to_netcdf("none.nc")
    assert "set --variable to one of: field" in refused("none.nc", "--radar")


def test_bodies_keep_their_energy_and_are_drawn_where_they_are():
    tl.run("dataset", "nbody", "--output=nbody.nc", "--runs=300")
    data = xr.load_dataset("nbody.nc")
    position, velocity = data.position.values, data.velocity.values
    one, other = np.triu_indices(3, 1)
    apart = np.sqrt(((position[:, one] - position[:, other]) ** 2).sum(-1) + data.softening**2)
    energy = (data.mass * velocity**2 / 2 + data.wall * (position / data.reach) ** 6).sum((1, 2))
    energy += data.gravity * (1 / data.softening - 1 / apart).sum(1)
    same(data.energy, energy)
    runs = energy.reshape(300, 12)
    assert (np.ptp(runs, axis=1) / runs[:, 0]).max() < 1e-4
    assert 0.7 < runs.mean() < 1.5 and runs.std() > 0.3
    moves = np.linalg.norm(np.diff(position.reshape(300, 12, 3, 2), axis=1), axis=-1)
    assert 1 < moves.mean() < 2 and np.abs(position).max() < 16
    squares = (data.x - data.position[..., 0]) ** 2 + (data.y - data.position[..., 1]) ** 2
    drawn = np.exp(-squares / 2 / data.sigma**2).sum("body").clip(0, 1)
    assert abs(drawn - data.brightness).max() < 0.0021

    report = plain("nbody.nc")
    assert (report["quantity"], report["pixel_km"], report["events"], report["step"]) == (
        "brightness",
        1,
        300,
        "10m",
    )
    found = plain("nbody.nc", "--pixels=:,:", "--date=2000-01-03T00:50")
    same(found["values"], data.brightness[29])
    same(found["energy"], energy[29])
    assert "--days is no option of nbody" in tl.refused(
        "dataset", "nbody", "--output=a.nc", "--days=3", status=2, build=tl.PLAIN
    )


def test_radolan_needs_its_units_and_has_the_pixels_of_its_rounded_places():
    path = tl.shared("data/radar-radolan/example_areal_reference_data.nc")
    assert "set --stored-units to its true units" in refused(path, "--radar")
    assert "--stored-units is 'K'" in refused(path, "--stored-units=K", status=2)
    words = ["--stored-units=mm/5min", "--date=2018-05-10T15:00"]
    with xr.open_dataset(path) as file:
        assert file.latitudes[0, 0] < file.latitudes[-1, 0]
        same(frame(path, *words, build=tl.PLAIN), 12 * file.rainfall_amount[180].values[::-1])
        north, east = np.radians(file.latitudes.values), np.radians(file.longitudes.values)
    # The mean area of the pixels, in which the rounding cancels.
    (north_y, north_x), (east_y, east_x) = np.gradient(north), np.gradient(east)
    area = 6371**2 * np.mean(np.cos(north) * (north_y * east_x - north_x * east_y))
    assert plain(path, words[0])["pixel_km"] == pytest.approx(np.sqrt(area), rel=0.01)

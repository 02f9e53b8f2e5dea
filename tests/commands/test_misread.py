"""Files whose habits once gave a wrong value in silence, of the kinds that test_reported.py runs."""

import json
from pathlib import Path

import eccodes
import h5py
import numpy as np
import pytest
import tl
import xarray as xr
from test_grib_files import CONE, MAPS, cone_turn, corner, write
from weather import AXES, HOUR, START, Made, box, decoded, fields, flat, message, value

TINY = ["model={channels: 8, heads: 2, layers: 1}", "graph.mesh_level=1", "train.steps=0"]


def made(*words, **options):
    return Made(*words, **{"build": tl.PLAIN, **options})


def refusal(*words):
    return tl.refused("dataset", "create", *words, "--output=refused.zarr", build=tl.PLAIN)


def variables(path, build=tl.PLAIN):
    return {entry["name"]: entry for entry in tl.run("inspect", path, build=build)["variables"]}


LAMBERT = {**MAPS["lambert"][0], **corner(*MAPS["lambert"][1]), "resolutionAndComponentFlags": 0b111000}
U, V = np.random.default_rng(0).normal(size=(2, 42))


def turned():
    """Eastward plus i times northward."""
    (longitudes,) = decoded(message(U, **LAMBERT), "longitudes")
    return (U + 1j * V) * np.exp(1j * cone_turn(LAMBERT, longitudes))


def local_winds(hours=(0,)):
    """Under numbers of a centre's own, which nothing shows to be winds."""
    return [
        message(
            values, **LAMBERT, centre=99, parameterCategory=2, parameterNumber=number, dataTime=100 * hour
        )
        for number, values in ((240, U), (241, V))
        for hour in hours
    ]


def test_winds_are_turned_under_any_name():
    original = tl.shared("data/reports/arome_arctic.grib")
    expected, messages = made(original, "--variables=10u,10v"), []
    with open(original, "rb") as stream:
        while handle := eccodes.codes_grib_new_from_file(stream):
            if eccodes.codes_get(handle, "indicatorOfParameter") in (33, 34):
                eccodes.codes_set(handle, "centre", 214)
                messages.append(eccodes.codes_get_message(handle))
            eccodes.codes_release(handle)
    assert (made(write("aemet.grib", *messages), output="aemet.zarr").data == expected.data).all()
    alone = made("aemet.grib", "--variables=param34.253", "--rename=param34.253=north", output="alone.zarr")
    assert (alone["north"] == expected["10v"]).all()
    assert "the other component" in refusal(write("half.grib", messages[0]))


def test_a_new_name_makes_a_wind():
    write("in.grib", *local_winds())
    both = made("in.grib", "--rename=param0.2.240=10u,param0.2.241=10v", build=tl.SANITIZED)
    np.testing.assert_allclose(both["10u"][0] + 1j * both["10v"][0], turned(), atol=1e-3)
    assert "the other component" in refusal("in.grib", "--rename=param0.2.240=10u")


def globe(path, **units):
    random = np.random.default_rng(1)
    axes = {"time": START + np.arange(4) * 6 * HOUR, "latitude": np.arange(90.0, -91, -15)}
    data = {name: (AXES, random.random((4, 13, 24), "f4"), {"units": unit}) for name, unit in units.items()}
    xr.Dataset(data, {**axes, "longitude": np.arange(0.0, 360, 15)}).to_netcdf(path)
    return path


def test_a_recipe_cannot_rename_a_wind_that_is_not_turned():
    model = tl.run("train", f"global={globe('globe.nc', u10='m/s', v10='m/s')}", *TINY, build=tl.PLAIN)
    write("in.grib", *local_winds(range(0, 24, 6)))
    made("in.grib")
    words = [model["checkpoint"], "train.steps=0", "data.check_statistics=false"]
    rename = "variables.rename={10u: param0.2.240, 10v: param0.2.241}"
    for path in ("in.grib", "made.zarr"):
        found = tl.refused("warmstart", *words, rename, f"domains.a.dataset={path}", build=tl.PLAIN)
        assert "is not turned" in found and "--rename param0.2.240=10u" in found
    made("in.grib", "--rename=param0.2.240=10u,param0.2.241=10v", output="turned.zarr")
    tl.run("warmstart", *words, "domains.a.dataset=turned.zarr", build=tl.PLAIN)


def wrf(keys, dimensions=("south_north", "west_east"), **attributes):
    north, east = (a.reshape(6, 7) for a in decoded(message(U, **keys), "latitudes", "longitudes"))
    winds = {n: (("Time", *dimensions), w.reshape(1, 6, 7)) for n, w in (("U10", U), ("V10", V))}
    places = {
        "XLAT": (dimensions, north, {"units": "degree_north"}),
        "XLONG": (dimensions, east, {"units": "degree_east"}),
    }
    return xr.Dataset(winds, {"XTIME": ("Time", [START]), **places}, attributes)


def test_winds_of_wrf_lie_along_its_grid():
    polar = {**MAPS["polar"][0], **corner(*MAPS["polar"][1])}
    files = {
        "polar": (polar, wrf(polar)),
        "transposed": (LAMBERT, wrf(LAMBERT).transpose("Time", "west_east", ...)),
        "renamed": (LAMBERT, wrf(LAMBERT, ("y", "x"), MAP_PROJ=1)),
    }
    for name, (keys, data) in files.items():
        data.to_netcdf(f"{name}.nc")
        result = made(f"{name}.nc", output=name)
        expected = (U + 1j * V) * np.exp(
            1j
            * cone_turn(keys, data.XLONG.transpose(..., data.XLONG.dims[name != "transposed"]).values.ravel())
        )
        np.testing.assert_allclose(result["10u"][0] + 1j * result["10v"][0], expected, atol=1e-3)

    data = wrf(LAMBERT)
    data.U10.attrs["standard_name"], data.V10.attrs["standard_name"] = "eastward_wind", "northward_wind"
    data.to_netcdf("earth.nc")
    np.testing.assert_allclose(made("earth.nc")["10u"][0], U, rtol=1e-6)


def test_components_of_other_vectors_find_each_other():
    data = wrf(LAMBERT, ("y", "x")).rename(U10="x_wind_gust", V10="y_wind_gust")
    data.to_netcdf("in.nc")
    result = made("in.nc")
    np.testing.assert_allclose(result["x_wind_gust"][0] + 1j * result["y_wind_gust"][0], turned(), atol=1e-3)


@pytest.mark.parametrize(
    ("maxima", "fractions"),
    [
        ({"tcc": 1, "hcc": 0.3, "r850": 100}, "hcc tcc"),
        ({"rh2m": 0.7, "r50": 0.05, "CLCT": 1}, "2r r_50 tcc"),
        ({"tcc": 100, "hcc": 1, "r850": 90, "r50": 1}, ""),
        ({"tcc": 0.4, "r50": 0.6, "hail": 0.2, "ice": 0}, ""),
    ],
)
def test_fractions_are_told_from_small_percentages(maxima, fractions):
    data = fields(*maxima)
    for name, maximum in maxima.items():
        data[name] = (data[name] * maximum / data[name].max()).assign_attrs(units="%")
    data.to_netcdf("in.nc")
    found = variables("in.nc")
    assert " ".join(name for name in found if found[name]["units"] != "%") == fractions


def test_a_clear_first_date_leaves_percentages_as_they_are():
    data = fields("tcc")
    data.tcc[1:] *= 100
    data.tcc[0, 0, 0] = 1
    data.tcc.assign_attrs(units="%").to_netcdf("in.nc")
    assert value("in.nc", "tcc", (50, -2), "--date=2020-01-01T00")["units"] == "%"


def test_fractions_labelled_as_percentages_join_those_of_other_files():
    data = fields("tcc")
    data.tcc[:, 0, 0] = 1
    data.tcc[:2].assign_attrs(units="1").to_netcdf("a.nc")
    data.tcc[2:].assign_attrs(units="%").to_netcdf("b.nc")
    np.testing.assert_allclose(made("a.nc", "b.nc", build=tl.SANITIZED)["tcc"], flat(data.tcc), rtol=1e-6)
    reverse = made("b.nc", "a.nc", output="reverse.zarr")
    assert reverse.metadata["tcc"]["units"] == "%"
    np.testing.assert_allclose(reverse["tcc"], 100 * flat(data.tcc), rtol=1e-6)


def test_a_dataset_that_holds_fractions_as_percentages():
    data = fields("tcc")
    data.tcc[0, 0, 0] = 1
    data.to_netcdf("in.nc")
    made("in.nc")
    attributes = json.loads(Path("made.zarr/.zattrs").read_text())
    attributes["variables_metadata"]["tcc"]["units"] = "%"
    Path("made.zarr/.zattrs").write_text(json.dumps(attributes))
    assert variables("made.zarr")["tcc"]["units"] == "(0 - 1)"


def test_sums_have_the_period_that_their_files_give_or_none():
    attributes = {
        "tp": {"units": "m", "long_name": "Total precipitation"},
        "snowfall": {"units": "m"},
        "precip": {"units": "mm"},
        "graupel": {"standard_name": "graupel_fall_amount", "long_name": "Accumulated graupel"},
        "hail_amount_acc": {},
        "total_precipitation_24hr": {},
        "precipitation_rate": {"units": "mm/h"},
        "snow": {"standard_name": "surface_snow_amount", "units": "kg m-2"},
    }
    data = fields(*attributes)
    for name, own in attributes.items():
        data[name].attrs.update(own)
    data.to_netcdf("in.nc")
    assert {name: entry.get("period") for name, entry in variables("in.nc", tl.SANITIZED).items()} == {
        **dict.fromkeys(["tp", "sf", "precip", "graupel", "hail_amount_acc"], "unknown"),
        "total_precipitation_24hr": "24h",
        "precipitation_rate": None,
        "snow": None,
    }


def test_running_sums_become_sums_between_dates():
    hourly = fields("a", hours=range(1, 5)).a
    running = hourly.cumsum("time").assign_coords(time=hourly.time)
    names = ["graupelfall_amount_acc", "integral_of_surface_net_downward_shortwave_flux_wrt_time"]
    xr.Dataset(dict.fromkeys(names, running), {"forecast_reference_time": START}).to_netcdf("meps.nc")
    start = {"MAP_PROJ": 6, "SIMULATION_START_DATE": "2020-01-01_00:00:00"}
    xr.Dataset({"RAINNC": running}, attrs=start).to_netcdf("wrf.nc")
    result = made("meps.nc", "wrf.nc", "--rename=RAINNC=tp")
    for name in [names[0], "ssr", "tp"]:
        np.testing.assert_allclose(result[name], flat(hourly), atol=1e-6)

    xr.Dataset({"RAINNC": running}, attrs={**start, "BUCKET_MM": 100.0}).to_netcdf("buckets.nc")
    assert "count of buckets" in refusal("buckets.nc")


def old_message(values, parameter, indicator, p1, p2, **keys):
    """Of GRIB 1, from a centre whose time ranges ecCodes takes as WMO has them."""
    when = {"timeRangeIndicator": indicator, "P1": p1, "P2": p2}
    what = {"centre": 200, "table2Version": 2, "indicatorOfParameter": parameter}
    return message(values, "regular_ll_sfc_grib1", **box(), **what, **keys, **when)


def test_a_sum_that_grib_gives_as_an_instant():
    rain = np.random.default_rng(2).random((3, 20))
    write("in.grib", *(old_message(rain[: i + 1].sum(0), 61, 0, 6 * i + 6, 0) for i in range(3)))
    assert variables("in.grib")["tp"]["period"] == "unknown"
    np.testing.assert_allclose(made("in.grib", "--accumulated-over=start")["tp"], rain, atol=1e-5)


def test_time_ranges_of_grib_1():
    cases = {
        (11, 13, 0, 0): ("2020-01-01T00", None, None),
        (61, 13, 0, 12): ("2020-01-01T00", "accumulation", "12h"),
        (15, 13, 0, 1): ("2020-01-01T00", "maximum", "1h"),
        (11, 6, 9, 3): ("2019-12-31T21", "average", "6h"),
        (11, 7, 3, 3): ("2020-01-01T03", "average", "6h"),
        (16, 2, 3, 6): ("2020-01-01T06", "minimum", "3h"),
        (32, 2, 3, 6): ("2020-01-01T06", "other", "3h"),
    }
    for keys, expected in cases.items():
        result = tl.run("inspect", write("in.grib", old_message(np.arange(20), *keys)), build=tl.PLAIN)
        (found,) = result["variables"]
        assert (result["first"][:13], found.get("process"), found.get("period")) == expected, keys

    write("in.grib", old_message(np.arange(20), 11, 116, 3, 6), old_message(np.arange(20), 2, 0, 0, 0))
    assert "time range indicator is 116" in refusal("in.grib")
    assert made("in.grib", "--variables=msl").names == ["msl"]


def test_cell_methods_of_any_time_axis():
    methods = {
        "air_temperature": ("time_1: maximum (interval: 1 hour comment: time: sum)", "2t_maximum"),
        "air_temperature_0": ("area: time_1: mean", "2t_average"),
        "air_temperature_1": ("time_1: standard_deviation", "2t_other"),
        "air_temperature_2": ("area: mean time_1: point", "2t"),
    }
    data = fields(*methods).rename(time="time_1")
    for name, (method, _) in methods.items():
        data[name].attrs.update(standard_name="air_temperature", cell_methods=method)
    data["air_temperature_2"] = data.air_temperature_2.rename(time_1="time")
    data["air_temperature_2"].attrs["cell_methods"] = "area: mean time: point"
    ends = data.time_1.values
    data = data.assign(bounds=(("time_1", "two"), np.stack([ends - 6 * HOUR, ends], 1))).assign_coords(
        time_1=("time_1", ends - 3 * HOUR, {"bounds": "bounds"}), height=((), 2, {"units": "m"})
    )
    data.to_netcdf("in.nc", encoding={"time_1": {"units": "hours since 2020-01-01"}})
    result = made("in.nc", build=tl.SANITIZED)
    assert (result.dates == ends).all()
    for original, (_, name) in methods.items():
        np.testing.assert_array_equal(result[name], flat(data[original]))


def test_grids_that_would_be_misplaced_are_refused():
    pole = {"latitudeOfSouthernPoleInDegrees": -40, "longitudeOfSouthernPoleInDegrees": 10}
    polar = {**MAPS["polar"][0], **corner(*MAPS["polar"][1])}
    causes = {
        "its stretching": (
            20,
            {"gridDefinitionTemplateNumber": 2, **box(), "stretchingFactorScaled": 2400000},
        ),
        "its rotated pole": (128 * 64, {"sample": "rotated_gg_pl_grib2", **pole}),
        "its angle of rotation": (20, {"sample": "rotated_ll_sfc_grib2", **box(), "angleOfRotation": 30}),
        "to its last; mend": (20, {**box(), "jDirectionIncrementInDegrees": 2}),
        "first longitude to its last": (20, {**box(), "iDirectionIncrementInDegrees": 0.25}),
        "lies at latitude 295": (42, {**polar, "latitudeOfFirstGridPointInDegrees": 295}),
        "where it states 50": (42, {**polar, "latitudeOfFirstGridPointInDegrees": -65}),
    }
    for cause, (count, keys) in causes.items():
        assert cause in refusal(write("in.grib", message(np.arange(count), **keys)))


def test_a_southern_polar_map_has_the_same_places_in_both_editions():
    keys = {**CONE, "orientationOfTheGridInDegrees": 20, "projectionCentreFlag": 128, **corner(-65, 50)}
    new = message(U, "polar_stereographic_sfc_grib2", **keys, LaDInDegrees=-60)
    del keys["numberOfDataPoints"]
    result = made(write("in.grib", message(U, "polar_stereographic_sfc_grib1", **keys)))
    np.testing.assert_allclose(
        [result.latitudes, result.longitudes], decoded(new, "latitudes", "longitudes"), atol=0.01
    )


def test_an_image_of_a_knmi_forecast_covers_the_step_between_images():
    path = tl.shared("data/reports/knmi_fm3.h5")
    with h5py.File(path) as file:
        for number, minute in ((1, 30), (3, 40)):
            millimetres = 0.01 * file[f"image{number}/image_data"][476, 355]
            words = [f"--variable=image{number}", "--pixels=476,355"]
            found = tl.run("inspect", path, *words, build=tl.PLAIN)
            assert found["date"] == f"2024-12-22T22:{minute}:00" and found["value"] == pytest.approx(
                millimetres
            )

"""GRIB of many grids, scanning modes and steps, and CF files of the same maps."""

from pathlib import Path

import numpy as np
import pytest
import tl
import xarray as xr
from weather import HOUR, START, Made, box, decoded, message, value


def write(path, *messages):
    Path(path).write_bytes(b"".join(messages))
    return path


def test_every_scanning_mode_gives_the_same_field():
    field, messages = np.arange(20.0).reshape(4, 5), []
    field[2, 2] = 9999
    for edition, west, north, columns, alternate in np.ndindex(2, 2, 2, 2, 2):
        if alternate and not edition:
            continue
        stored = field[:: -1 if north else 1, :: -1 if west else 1]
        stored = (stored.T if columns else stored).copy()
        stored[1::2] = stored[1::2, :: -1 if alternate else 1]
        grid = box(
            *((47, 50) if north else (50, 47)), *((4, 0) if west else (0, 4)), jPointsAreConsecutive=columns
        )
        if alternate:
            grid["alternativeRowScanning"] = 1
        holed = {"missingValue": 7, "bitmapPresent": 1}
        messages.append(
            message(
                stored,
                f"regular_ll_sfc_grib{edition + 1}",
                dataTime=100 * len(messages),
                shortName="2t",
                **grid,
                **holed,
            )
        )
    made = Made(write("in.grib", b"TTAA00 bulletin\r\r\n", *messages))
    assert made["2t"].shape == (24, 20) and made.latitudes[0] == 50 and made.longitudes[0] == 0
    np.testing.assert_allclose(
        made["2t"], np.tile(np.where(field == 7, np.nan, field).ravel(), (24, 1)), atol=1e-3
    )


def test_fields_of_one_message_share_a_bitmap():
    u, v = (
        message(
            np.where(np.arange(20) == 3, 9999, np.arange(20.0) * n), shortName=name, **box(), bitmapPresent=1
        )
        for n, name in ((1, "10u"), (2, "10v"))
    )
    product, bitmap, data = (
        int(x[0]) for x in decoded(v, "offsetSection4", "offsetSection6", "offsetSection7")
    )
    body = u[16:-4] + v[product:bitmap] + b"\0\0\0\6\6\xfe" + v[data:]
    made = Made(write("in.grib2", u[:8], (16 + len(body)).to_bytes(8), body))
    np.testing.assert_allclose(
        made["10v"][0], np.where(np.arange(20) == 3, np.nan, np.arange(20.0) * 2), atol=1e-4
    )


SHAPE = (6, 7)
CONE = {
    "Nx": 7,
    "Ny": 6,
    "numberOfDataPoints": 42,
    "DxInMetres": 50000,
    "DyInMetres": 50000,
    "jScansPositively": 1,
}
SPHERE = {"earth_radius": 6371229.0}
MAPS = {
    "lambert": (
        {
            "gridType": "lambert",
            "shapeOfTheEarth": 6,
            **CONE,
            "LaDInDegrees": 30,
            "LoVInDegrees": 15,
            "Latin1InDegrees": 30,
            "Latin2InDegrees": 60,
        },
        (55, 50),
    ),
    "southern": (
        {
            "gridType": "lambert",
            "shapeOfTheEarth": 6,
            **CONE,
            "LaDInDegrees": -35,
            "LoVInDegrees": 140,
            "Latin1InDegrees": -35,
            "Latin2InDegrees": -35,
            "projectionCentreFlag": 128,
        },
        (-40, 110),
    ),
    "oblate": (
        {
            "gridType": "lambert",
            "shapeOfTheEarth": 5,
            **CONE,
            "LaDInDegrees": 50,
            "LoVInDegrees": 8,
            "Latin1InDegrees": 50,
            "Latin2InDegrees": 50,
        },
        (40, 340),
    ),
    "polar": (
        {
            "gridType": "polar_stereographic",
            "shapeOfTheEarth": 6,
            **CONE,
            "LaDInDegrees": 60,
            "orientationOfTheGridInDegrees": 250,
        },
        (65, 200),
    ),
}


def cone_turn(keys, longitudes):
    """How far the x axis is turned from east towards north: the cone's constant times the longitude."""
    if "LoVInDegrees" not in keys:
        return -np.radians(longitudes - keys["orientationOfTheGridInDegrees"])
    a, b = np.radians([keys["Latin1InDegrees"], keys["Latin2InDegrees"]])
    cone = (
        np.sin(a)
        if a == b
        else np.log(np.cos(a) / np.cos(b)) / np.log(np.tan(np.pi / 4 + b / 2) / np.tan(np.pi / 4 + a / 2))
    )
    return -cone * np.radians((longitudes - keys.get("LoVInDegrees") + 180) % 360 - 180)


def winds(u, v, **keys):
    return [
        message(values, shortName=name, **keys, resolutionAndComponentFlags=0b111000)
        for name, values in (("10u", u), ("10v", v))
    ]


def corner(latitude, longitude):
    return {
        "latitudeOfFirstGridPointInDegrees": float(latitude),
        "longitudeOfFirstGridPointInDegrees": float(longitude % 360),
    }


@pytest.mark.parametrize("name", MAPS)
def test_winds_on_a_map_are_turned_whichever_way_it_is_scanned(name):
    keys, first = MAPS[name]
    u, v = np.random.default_rng(0).normal(size=(2, *SHAPE))
    usual = winds(u, v, **keys, **corner(*first))
    latitudes, longitudes = decoded(usual[0], "latitudes", "longitudes")
    backward = {**keys, **corner(latitudes[-1], longitudes[-1]), "iScansNegatively": 1, "jScansPositively": 0}
    write("in.grib", *usual, *winds(u[::-1, ::-1], v[::-1, ::-1], **backward, dataTime=600))
    made = Made("in.grib", build=tl.SANITIZED if name == "lambert" else tl.PLAIN)
    np.testing.assert_allclose([made.latitudes, made.longitudes], [latitudes, longitudes % 360], atol=1e-6)
    expected = (u + 1j * v).ravel() * np.exp(1j * cone_turn(keys, longitudes))
    # Directions are taken on a sphere, which turns an ellipsoid's by up to half its squared eccentricity.
    tolerance = 0.0067 / 2 if name == "oblate" else 2e-4
    np.testing.assert_allclose(made["10u"] + 1j * made["10v"], [expected, expected], rtol=tolerance)
    if name == "lambert":
        found = value("in.grib", "10u", (latitudes[9], longitudes[9]), "--date=2020-01-01")
        assert (found["value"], found["dataset_value"]) == pytest.approx(
            (u.flat[9], expected[9].real), abs=3e-4
        )
        assert "--winds grid" in tl.refused(
            "dataset", "create", write("u.grib", usual[0]), "--output=u", build=tl.PLAIN
        )
        np.testing.assert_allclose(
            Made("u.grib", "--winds=grid", output="u", build=tl.PLAIN)["10u"][0], u.ravel(), atol=1e-5
        )


def cf_map(path, mapping, y, x, names=("y", "x"), units="km", **variables):
    attributes = {"grid_mapping": "map"}
    standard = {"u": "x_wind", "v": "y_wind"}
    data = xr.Dataset(
        {
            name: (names, values, {**attributes, "standard_name": standard[name]})
            for name, values in variables.items()
        },
        {names[0]: (names[0], y, {"units": units}), names[1]: (names[1], x, {"units": units})},
    )
    data = data.assign_coords(height=((), 10, {"units": "m"})).expand_dims(time=[START + 6 * HOUR])
    data.assign(map=((), 0, mapping)).transpose("time", names[1], names[0]).to_netcdf(path)
    return path


def test_a_rotated_pole_in_grib_and_in_cf():
    u, v = np.random.default_rng(1).normal(size=(2, 4, 5))
    pole = {"latitudeOfSouthernPoleInDegrees": -40, "longitudeOfSouthernPoleInDegrees": 10}
    stored = winds(u, v, sample="rotated_ll_sfc_grib2", **box(5, 8, 20, 24), **pole)
    mapping = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": 40,
        "grid_north_pole_longitude": -170,
    }
    cf_map(
        "in.nc",
        mapping,
        np.arange(8.0, 4, -1),
        np.arange(20.0, 25),
        ("rlat", "rlon"),
        "degrees",
        u=u[::-1],
        v=v[::-1],
    )
    made = Made(write("in.grib", *stored), "in.nc")
    latitudes, longitudes = decoded(stored[0], "latitudes", "longitudes")
    np.testing.assert_allclose([made.latitudes, made.longitudes], [latitudes, longitudes], atol=1e-5)
    # The y axis points to the rotated north pole, along a great circle.
    north, apart, top = np.radians(latitudes), np.radians(-170 - longitudes), np.radians(40)
    bearing = np.arctan2(
        np.sin(apart) * np.cos(top), np.cos(north) * np.sin(top) - np.sin(north) * np.cos(top) * np.cos(apart)
    )
    expected = (u + 1j * v).ravel() * np.exp(-1j * bearing)
    np.testing.assert_allclose(made["10u"] + 1j * made["10v"], [expected, expected], atol=3e-4)


@pytest.mark.parametrize("name", ["oblate", "polar"])
def test_a_cf_map_without_latitudes_has_the_places_of_eccodes(name):
    keys, _ = MAPS[name]
    if name == "polar":
        # A sphere's map that is true at 60 degrees puts that parallel at half the radius from the pole.
        mapping = {
            "grid_mapping_name": "polar_stereographic",
            "standard_parallel": 60,
            "latitude_of_projection_origin": 90,
            "straight_vertical_longitude_from_pole": 250,
            **SPHERE,
        }
        first, south = (60, 250), -6371.229 / 2
    else:
        mapping = {
            "grid_mapping_name": "lambert_conformal_conic",
            "standard_parallel": 50,
            "latitude_of_projection_origin": 45,
            "longitude_of_central_meridian": 8,
            "false_northing": 100,
        }
        first, south = (45, 8), 100
    ones = np.ones(SHAPE)
    cf_map("in.nc", mapping, south + 50 * np.arange(6), 50 * np.arange(7), u=ones, v=ones)
    made = Made("in.nc", build=tl.PLAIN)
    expected = decoded(message(ones, **keys, **corner(*first)), "latitudes", "longitudes")
    np.testing.assert_allclose([made.latitudes, made.longitudes], expected, atol=1e-5)


def test_sums_since_the_start_and_in_buckets_become_sums_between_dates():
    """Forecasts of 18 hours, every 12. Each gives other rain, so that mixing two of them shows."""
    random, messages = np.random.default_rng(2), []
    rain = random.random((3, 18, 20))
    for run, step in np.ndindex(3, 19):
        when = {"dataDate": 20200101 + run // 2, "dataTime": 1200 * (run % 2), **box()}
        old = {"sample": "regular_ll_sfc_grib1", **when}
        messages.append(message(np.full(20, 100 * run + step), shortName="msl", step=step, **old))
        messages.append(message(rain[run, :step].sum(0), shortName="tp", step=step, **old))
        first = (step - 1) // 6 * 6
        for name, kind, values in (("cp", "accum", np.sum), ("prate", "avg", np.mean)) if step else ():
            period = {
                "productDefinitionTemplateNumber": 8,
                "shortName": name,
                "stepType": kind,
                "stepRange": f"{first}-{step}",
            }
            messages.append(message(values(rain[run, first:step], 0), **when, **period))
    made = Made(write("in.grib", *random.permutation(np.array(messages, object))), "--frequency=3h")
    latest = np.concatenate([rain[0, :12], rain[1, :12], rain[2]]).reshape(14, 3, 20).sum(1)
    assert list(made["msl"][:6, 0]) == [0, 3, 6, 9, 100, 103] and made.report["missing"] == 0
    mean = next(name for name in made.names if "prate" in name)
    for name, expected in (("tp", latest), ("cp", latest), (mean, latest / 3)):
        assert np.isnan(made[name][0]).all() and made.metadata[name]["period"] == [0, 3]
        np.testing.assert_allclose(made[name][1:], expected, atol=1e-4)
    found = value("in.grib", "tp", (50, 0), "--date=2020-01-01T05")
    assert (found["value"], found["dataset_value"]) == pytest.approx(
        (rain[0, :5, 0].sum(), rain[0, 4, 0]), abs=1e-4
    )


def test_fields_whose_headers_differ_in_one_number_keep_their_names_on_every_date():
    """The names of a first date are remembered for the later ones."""
    kinds = {
        "2t": {"shortName": "2t"},
        "2d": {"shortName": "2d"},
        "10u": {"shortName": "10u"},
        "100u": {"shortName": "100u"},
        "sp": {"sample": "regular_ll_sfc_grib1", "shortName": "sp"},
        "msl": {"sample": "regular_ll_sfc_grib1", "shortName": "msl"},
    }
    messages = [
        message(np.full(20, 10 * index + day), dataDate=20200101 + day, **box(), **keys)
        for day in range(3)
        for index, keys in enumerate(kinds.values())
    ]
    made = Made(write("in.grib", *messages), build=tl.PLAIN)
    assert sorted(made.names) == sorted(kinds)
    for index, name in enumerate(kinds):
        assert list(made[name][:, 0]) == [10 * index + day for day in range(3)]


def test_a_large_message_of_grib_1():
    """Over 8 MiB, its length is coded another way."""
    grid = {
        **box(),
        "Ni": 2001,
        "Nj": 1501,
        "iDirectionIncrementInDegrees": 0.002,
        "jDirectionIncrementInDegrees": 0.002,
    }
    content = message(np.arange(2001 * 1501), "regular_ll_sfc_grib1", shortName="2t", **grid)
    assert len(content) > 1 << 23
    assert value(write("in.grib", content), "t2m", (47, 4))["value"] == pytest.approx(
        2001 * 1501 - 1, abs=0.3
    )


def test_truncated_and_spectral_files_are_refused():
    whole = message(np.arange(20), shortName="2t", **box())
    assert (
        "in.grib: " in (found := tl.refused("inspect", write("in.grib", whole, whole[:-30])))
        and "truncated" in found
    )
    spectral = message(np.zeros(64 * 65), "sh_ml_grib2")
    assert "of type 'sh'; interpolate" in tl.refused(
        "dataset", "create", write("sh.grib", spectral), "--output=x", build=tl.PLAIN
    )

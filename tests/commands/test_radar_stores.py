"""Radar composites in Zarr and in GRIB."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
import tl
from test_grib_files import MAPS, corner, write
from test_places import RAIN, START, on_map
from weather import box, decoded, message


def inspect(path, *words, build=tl.PLAIN):
    return tl.run("inspect", path, "--radar", *words, build=build)


def frame(path, date, *words, **options):
    return np.array(inspect(path, f"--date={date}", "--pixels=:,:", *words, **options)["values"], float)


def test_zarr_gives_what_netcdf_does():
    data, north, east = on_map("polar")
    del data.crs.attrs["latitude_of_projection_origin"], data.crs.attrs["crs_wkt"]
    Path("radar").mkdir()
    data.to_zarr("radar/rain.zarr", encoding={"rain": {"chunks": (2, 3, 4)}})
    shutil.make_archive("rain.zarr", "zip", "radar/rain.zarr")
    shutil.copytree(next(tl.ODD.glob("*.zarr")), "radar/anemoi.zarr", copy_function=shutil.copyfile)

    for path, build in (("radar", tl.SANITIZED), ("rain.zarr.zip", tl.PLAIN)):
        np.testing.assert_allclose(frame(path, "2021-07-04T12:10", build=build), RAIN[2], rtol=1e-6)
    found = inspect("radar/rain.zarr", f"--date={START}", f"--at={north[1, 5]},{east[1, 5]}")
    assert (found["row"], found["column"], found["latitude"]) == (1, 5, pytest.approx(north[1, 5], abs=1e-8))


@pytest.mark.parametrize(("fill", "expected"), [(np.nan, np.nan), (None, None)])
def test_an_absent_chunk_is_masked_only_if_the_fill_value_says_so(fill, expected):
    on_map("polar")[0].to_zarr("rain.zarr", encoding={"rain": {"chunks": (1, 5, 7), "_FillValue": fill}})
    Path("rain.zarr/rain/1.0.0").unlink()
    if expected is None:
        words = ["rain.zarr", "--radar", "--date=2021-07-04T12:05", "--pixels=0,0"]
        assert "1.0.0" in tl.refused("inspect", *words, build=tl.PLAIN)
    else:
        assert np.isnan(frame("rain.zarr", "2021-07-04T12:05")).all()


def mrms(values, category, number, minute=0):
    parameter = {"centre": 161, "discipline": 209, "parameterCategory": category, "parameterNumber": number}
    return message(values, **box(west=230, east=234), **parameter, dataTime=minute)


def test_the_products_of_mrms():
    rates = np.arange(20.0).reshape(4, 5)
    rates[0, 0] = -3
    masked = np.where(rates < 0, np.nan, rates)
    Path("mrms").mkdir()
    for minute in (0, 2, 4):
        Path(f"mrms/{minute}.grib2.gz").write_bytes(gzip.compress(mrms(rates * (1 + minute), 6, 1, minute)))
    report = inspect("mrms")
    assert (report["frames"], report["step"], report["has_places"]) == (3, "2m", True)
    np.testing.assert_allclose(frame("mrms", "2020-01-01T00:02", build=tl.SANITIZED), 3 * masked, atol=1e-4)
    found = inspect("mrms/0.grib2.gz", "--at=49,-127", "--variable=param209.6.1")
    assert (found["row"], found["column"], found["longitude"]) == (1, 3, -127)

    quarter = write("sum.grib2", mrms(rates, 6, 45))
    np.testing.assert_allclose(frame(quarter, "2020-01-01T00"), 4 * masked, atol=1e-4)
    decibels = np.array([-999, -99, *[23.0103] * 18])
    found = frame(write("echo.grib2", mrms(decibels, 10, 0)), "2020-01-01T00").ravel()
    np.testing.assert_allclose(found[:3], [np.nan, 0, 1], atol=1e-3)


def test_sums_on_a_map_in_grib():
    keys = {**MAPS["lambert"][0], **corner(*MAPS["lambert"][1])}
    amounts = np.arange(42.0).reshape(6, 7)
    period = {"productDefinitionTemplateNumber": 8, "typeOfStatisticalProcessing": 1, "stepRange": "0-2"}
    rain = [message(amounts, **keys, **period, paramId=228228, dataTime=hour) for hour in (0, 200)]
    write("in.grib", *rain, message(amounts, **keys, shortName="2t"))
    np.testing.assert_allclose(frame("in.grib", "2020-01-01T04"), amounts[::-1] / 2, atol=1e-4)

    north, east = (angles[9] for angles in decoded(rain[0], "latitudes", "longitudes"))
    found = inspect("in.grib", "--date=2020-01-01T02", f"--at={north},{east}")
    assert (found["row"], found["column"], found["latitude"]) == (4, 2, pytest.approx(north, abs=1e-6))
    write("warmth.grib", message(amounts, **keys, shortName="2t"))
    assert "no variable known as precipitation" in tl.refused(
        "inspect", "warmth.grib", "--radar", build=tl.PLAIN
    )

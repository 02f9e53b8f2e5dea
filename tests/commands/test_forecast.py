import shutil
from pathlib import Path

import eccodes
import numpy as np
import pytest
import tl
import xarray as xr

pytestmark = pytest.mark.xdist_group("forecast")


@pytest.fixture(scope="module")
def model(tmp_path_factory, small):
    return tl.run("train", *small, build=tl.PLAIN, cwd=tmp_path_factory.mktemp("model"))["checkpoint"]


@pytest.fixture
def pair(planet):
    """Only the analyses of 2001-01-02 06:00 and 12:00."""
    return [
        tl.select(planet / f"{name}.zarr", f"{name}.zarr", dates=slice(5, 7)) for name in ("global", "region")
    ]


PAIR = ["global=global.zarr", "domains.alps.dataset=region.zarr"]


def test_many_starts_give_what_each_gives_alone(model):
    span = ["--date=2001-01-01", "--until=2001-01-02", "--every=12h", "--steps=2"]
    result = tl.run("forecast", model, *span, "--output=out/f.nc", build=tl.PLAIN)
    assert result["outputs"] == [f"out/f-200101{start}.nc" for start in ("0112", "0200", "0212")]
    assert "1 of 4 starts lack their inputs" in result["log"]
    listed = tl.run(
        "forecast",
        model,
        "--date=20010102 12:00, 2001-01-01T12",
        "--date=2001-01-02T12",
        "--steps=2",
        "--output={date}/f.nc",
        build=tl.PLAIN,
    )
    assert listed["outputs"] == ["2001010112/f.nc", "2001010212/f.nc"]
    tl.forecast(model, date="2001-01-02T12", steps=2, build=tl.PLAIN)
    alone = xr.load_dataset("forecast.nc")
    assert alone.identical(xr.load_dataset(result["outputs"][2])) and alone.identical(
        xr.load_dataset(listed["outputs"][1])
    )
    assert alone.time[1] == np.datetime64("2001-01-03") and alone.tp.cell_methods.startswith("time: sum")


def test_a_pair_of_analyses_is_enough(model, pair):
    whole = tl.forecast(model, date="2001-01-02T12", steps=5, build=tl.PLAIN)
    beyond = tl.forecast(model, *PAIR, date="latest", steps=5)
    for name in ("time", "msl", "2t", "tp"):
        assert abs(beyond[name] - whole[name]).max() <= 1e-5 * whole[name].std(), name


@pytest.mark.parametrize(
    ("name", "message"), [("lsm", "--hold-forcings"), ("insolation", "off what tlkit would compute")]
)
def test_a_forcing_that_cannot_be_continued_is_named(model, pair, name, message):
    pair[1]["data"][0, pair[1].attrs["variables"].index(name)] += 0.1
    words = [model, *PAIR, "--date=latest", "--steps=3", "--output=f.nc"]
    found = tl.refused("forecast", *words, build=tl.PLAIN)
    assert name in found and message in found and "region.zarr" in found and not Path("f.nc").exists()
    if name == "lsm":
        assert tl.run("forecast", *words, "--hold-forcings", build=tl.PLAIN)["steps"] == 3


def test_grib_has_the_values_and_places_of_netcdf(model):
    expected = tl.forecast(model, date="2001-01-02T12", steps=2, build=tl.PLAIN)
    tl.run("forecast", model, "--date=2001-01-02T12", "--steps=2", "--output=f.GRIB2")
    places = np.exp(1j * np.radians(expected["longitude"])) + 10 * expected["latitude"]
    seen = {}
    with eccodes.FileReader("f.GRIB2") as messages:
        for m in messages:
            name = m["shortName"] + (f"_{m['level']}" if m["typeOfLevel"] == "isobaricInhPa" else "")
            assert (m["edition"], m["dataDate"], m["dataTime"]) == (2, 20010102, 1200)
            assert m["endStep"] - m["startStep"] == (6 if name == "tp" else 0)
            present = m["values"] != m["missingValue"]
            theirs = (np.exp(1j * np.radians(m["longitudes"])) + 10 * m["latitudes"])[present]
            index = abs(theirs[:, None] - places).argmin(1)
            wanted = expected[name][m["endStep"] // 6 - 1]
            assert abs(theirs - places[index]).max() < 1e-3
            assert abs(m["values"][present] - wanted[index]).max() < 1e-4 * wanted.std()
            seen.setdefault((name, m["endStep"]), []).extend(index)
    assert len(seen) == 7 * 2 and all(sorted(index) == list(range(len(places))) for index in seen.values())


def test_inspect_finds_the_nearest_point_among_the_grids_of_a_stretched_forecast(model):
    expected = tl.forecast(model, date="2001-01-02T12", build=tl.PLAIN)
    tl.run("forecast", model, "--date=2001-01-02T12", "--output=f.grib2", build=tl.PLAIN)
    with eccodes.FileReader("f.grib2") as messages:
        globe = next(m for m in messages if m["numberOfMissing"] > 0)
        hole = np.argmax(globe["values"] == globe["missingValue"])
        cut_out = globe["latitudes"][hole], globe["longitudes"][hole]
    latitudes, longitudes = np.radians(expected["latitude"]), np.radians(expected["longitude"])
    for place in [cut_out, *((expected["latitude"][i], expected["longitude"][i]) for i in (40, -20))]:
        north, east = np.radians(place)
        cosines = np.sin(north) * np.sin(latitudes)
        cosines += np.cos(north) * np.cos(latitudes) * np.cos(longitudes - east)
        found = tl.run("inspect", "f.grib2", "--variable=msl", f"--at={place[0]},{place[1]}")
        assert found["value"] == pytest.approx(expected["msl"][0, cosines.argmax()], abs=0.02)
    assert "choose another --date" in tl.refused(
        "inspect", "f.grib2", "--variable=msl", "--at=0,0", "--date=2002-01-01"
    )


def test_the_output_never_replaces_an_input(model):
    shutil.copyfile(model, "model.nc")
    assert "would replace" in tl.refused(
        "forecast", "model.nc", "--date=latest", "--output=./model.nc", status=2, build=tl.PLAIN
    )
    assert tl.same_tensors(model, "model.nc")

"""tlkit's own forecasts and nowcasts, where they lie among the analyses and observations."""

import json
import shutil
from pathlib import Path

import eccodes
import pytest
import tl
from test_create import GLOBE, TINY
from weather import Made, value

STORED = tl.ROOT / "tests/data/format-1"


def plain(*words):
    return tl.run(*words, build=tl.PLAIN)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """The checkpoint, analyses.nc, and forecasts from its last date, which no analysis contradicts."""
    folder = tmp_path_factory.mktemp("own")
    GLOBE.drop_vars("tp").to_netcdf(folder / "analyses.nc")
    model = plain("train", f"global={folder}/analyses.nc", *TINY, f"output={folder}/runs")["checkpoint"]
    for name in ("forecast.nc", "forecast.grib2"):
        plain("forecast", model, "--date=latest", "--steps=4", "--output", folder / name)

    # The first release named ECMWF, and set no subCentre.
    with open(folder / "forecast.grib2", "rb") as stream, open(folder / "first.grib2", "wb") as out:
        while handle := eccodes.codes_grib_new_from_file(stream):
            eccodes.codes_set(handle, "centre", 98)
            eccodes.codes_set(handle, "subCentre", 0)
            eccodes.codes_write(handle, out)
            eccodes.codes_release(handle)
    return folder, model


@pytest.mark.parametrize("name", ["forecast.nc", "forecast.grib2", "first.grib2"])
def test_a_forecast_is_data_only_where_it_is_named_alone(work, name):
    folder, model = work
    Path("data").mkdir()
    shutil.copy(folder / name, "data/a")
    assert value("data/a", "msl", (45, 0), "--date=2020-01-02T12")["value"] > 9e4
    assert plain("inspect", "data")["dates"] == Made("data/a", build=tl.PLAIN).report["dates"] == 4
    for path in ("data", "data/*"):
        assert "only tlkit's own forecasts" in tl.refused(
            "warmstart", model, f"global={path}", build=tl.PLAIN
        )

    shutil.copy(folder / "analyses.nc", "data/b")
    for path in ("data", "data/*"):
        found = tl.run("inspect", path, build=tl.SANITIZED if path == "data" else tl.PLAIN)
        assert found["last"] == "2020-01-02T06:00:00" and "passed over tlkit's own" in found["log"]
    assert Made("data/a", "data/b", output="both.zarr", build=tl.PLAIN).report["dates"] == 6


def test_a_model_is_not_verified_against_itself(work):
    folder, model = work
    words = [model, f"global={folder}/[af]*.nc", "split.validate=[2020-01-02T06, 2020-01-03T06]"]
    assert "to 2020-01-02T06:00:00" in tl.refused("verify", *words, build=tl.PLAIN)


def test_a_nowcast_among_radar_files_is_passed_over():
    Path("radar").mkdir()
    shutil.copy(STORED / "radar.nc", "radar")
    before = plain("inspect", "radar", "--radar")
    words = ["domains.home.dataset=radar", "--members=1", "--output=nowcast.nc"]
    run = json.loads((STORED / "expected.json").read_text())["nowcaster"]
    plain("nowcast", STORED / "nowcaster/runs" / run, *words)
    shutil.move("nowcast.nc", "radar")

    after = plain("inspect", "radar", "--radar")
    assert after.pop("files_passed_over") == 1
    assert "tlkit's own nowcasts" in after.pop("log") and {**after, "log": before["log"]} == before
    assert plain("inspect", "radar/nowcast.nc", "--radar")["first"] > before["last"]
    assert "name the file itself" in tl.refused("inspect", "radar/now*", "--radar", build=tl.PLAIN)

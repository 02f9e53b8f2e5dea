"""tl-forecast --places, and a checkpoint at stations beside its own forecast files."""

import sqlite3
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
import scores.probability
import station_data
import tl
import xarray as xr
from station_data import HOSTILE

PERIOD = "split.validate=[2001-01-06T18, 2001-01-08]"
SPAN = ["--date=2001-01-07T00", "--until=2001-01-08T06", "--steps=2"]
MEMBERS = "--members=3"


@pytest.fixture(scope="module")
def case(tmp_path_factory, planet, small):
    """An ensemble, and the reports of stations in its region, at the region's edge and on the globe."""
    folder = tmp_path_factory.mktemp("places")
    options = {"build": tl.PLAIN, "cwd": folder}
    model = tl.run("train", *small, "ensemble.members=2", "train.steps=2", **options)["checkpoint"]

    random = np.random.default_rng(1)
    places = pd.DataFrame({"station": ["007", HOSTILE, "edge", "far"], "elevation": [10, 2000, 300, np.nan]})
    places = places.assign(latitude=[47.3, 44.9, 34.2, -20], longitude=[4.4, 11.7, 9, 150])
    table = places.merge(
        pd.DataFrame({"time": pd.date_range("2001-01-07", periods=8, freq="6h")}), how="cross"
    )
    table["2t (K)"] = random.normal(280, 5, len(table)).round(1)
    table["10si (m/s)"] = random.gamma(2, 2, len(table)).round(1)
    table["tp (mm)"] = random.exponential(1, len(table)).round(1)
    table.to_csv(folder / "reports.csv", index=False)
    return {
        "model": model,
        "reports": folder / "reports.csv",
        "places": places,
        "region": planet / "region.zarr",
    }


def forecast(case, output, *words, places=None, build=tl.PLAIN):
    places = places or case["reports"]
    return tl.run("forecast", case["model"], *words, "--places", places, "--output", output, build=build)


def test_a_checkpoint_its_files_and_its_pairs_for_verif_have_the_same_scores(case):
    for ending in ("nc", "grib2"):
        tl.run(
            "forecast",
            case["model"],
            *SPAN,
            MEMBERS,
            "--output",
            f"{ending}/{{date}}.{ending}",
            build=tl.PLAIN,
        )
    words = [PERIOD, "--steps=2", MEMBERS, "--names=model", "--forecasts=nc=nc,grib=grib2"]
    result = tl.run("verify", case["model"], *words, "--observations", case["reports"], build=tl.PLAIN)
    assert (result["starts"], result["observations"]["height_corrected"]) == (6, 3)
    assert not any(counts["gross_errors"] for counts in result["observations"]["variables"].values())
    rows = {
        (r["model"], r["variable"], r["lead_hours"]): r for r in result["scores"] if r["area"] == "stations"
    }

    written = forecast(
        case, "verif/{variable}.txt", *SPAN, MEMBERS, "--variables=2t,10si,tp", build=tl.SANITIZED
    )
    assert written["outputs"] == ["verif/2t.txt", "verif/10si.txt", "verif/tp.txt"]
    for path in written["outputs"]:
        pairs = (
            pd.read_csv(path, sep=" ", comment="#")
            .set_index(["leadtime", "unixtime", "location"])
            .to_xarray()
        )
        for lead in (6, 12):
            at = pairs.sel(leadtime=lead)
            crps = scores.probability.crps_for_ensemble(
                at[["e0", "e1", "e2"]].to_dataarray("m"), at.obs, "m", method="fair"
            )
            for model in ("model", "nc", "grib"):
                found = rows[model, Path(path).stem, lead]
                assert found["crps"] == pytest.approx(crps, rel=1e-5)
                assert found["rmse"] == pytest.approx(np.sqrt(((at.fcst - at.obs) ** 2).mean()), rel=1e-5)


def test_an_operational_model_beside_a_checkpoint_is_scored_from_its_own_grid(case):
    starts = pd.date_range("2001-01-07", periods=3, freq="12h")
    data = station_data.model(Path("operational"), 0.5, members=1, seed=3, starts=starts, north=52)
    words = [PERIOD, "--steps=2", MEMBERS, "--forecasts=operational=operational", "--variables=2t,10si"]
    result = tl.run("verify", case["model"], *words, "--observations", case["reports"], build=tl.PLAIN)
    assert (result["observations"]["stations"], result["observations"]["outside"]) == (1, 3)

    table = pd.read_csv(case["reports"], parse_dates=["time"]).query("station == '007'")
    forecasts = station_data.forecasts(data, table).sel(lead=12, number=0, station="007")
    truths = table.set_index("time").loc[starts + np.timedelta64(12, "h")]
    for name, column in {"2t": "2t (K)", "10si": "10si (m/s)"}.items():
        keys = {"area": "stations", "model": "operational", "variable": name, "lead_hours": 12}
        (found,) = [row for row in result["scores"] if keys.items() <= row.items()]
        assert found["rmse"] == pytest.approx(
            np.sqrt(np.mean((forecasts[name].values - truths[column]) ** 2)), rel=1e-5
        )
        assert {score["pairs"] for score in result["stations"][0]["scores"] if score["variable"] == name} == {
            6
        }


def test_at_a_point_of_the_grid_a_place_has_that_point_s_values_at_its_own_height(case):
    point = oracle.analysis(case["region"]).isel(time=0, y=4, x=5)
    Path("p.csv").write_text(
        f"name;lat;lon;height\nA;{point.latitude.item()};{point.longitude.item()};3000\n"
    )
    gridded = tl.forecast(case["model"], "--region-only", date="2001-01-07", build=tl.PLAIN)
    forecast(case, "out.csv", "--date=2001-01-07", places="p.csv")

    (found,) = pd.read_csv("out.csv").to_dict("records")
    rise = 3000 - point.z.item() / 9.80665
    assert (found["time"], found["lead_hours"]) == ("2001-01-07T06:00:00Z", 6)
    assert found["2t (K)"] == pytest.approx(gridded["2t"][0, 4, 5] - 0.0065 * rise, rel=1e-6)
    assert found["msl (Pa)"] == pytest.approx(gridded["msl"][0, 4, 5], rel=1e-6)
    assert found["10si (m s-1)"] == pytest.approx(np.hypot(gridded["10u"], gridded["10v"])[0, 4, 5], rel=1e-6)


def test_csv_netcdf_and_harp_have_the_same_values_and_keep_names_as_text(case):
    words = ["--date=2001-01-07T00,2001-01-07T12", "--steps=2", MEMBERS, "--variables=2t,tp,10wdir"]
    forecast(case, "p.csv", *words)
    table = pd.read_csv("p.csv", dtype={"station": str})
    assert list(table.station.unique()) == ["007", f"'{HOSTILE}", "edge", "far"]
    values = (
        table.set_index(["start", "lead_hours", "member", "station"])
        .to_xarray()
        .sel(station="007")
        .isel(start=1)
    )

    data = xr.load_dataset(
        forecast(case, "p.nc", *words, "--thresholds=2t=280")["outputs"][1], decode_timedelta=False
    )
    assert (data.featureType, list(data.station_name.values)) == ("timeSeries", list(case["places"].station))
    np.testing.assert_allclose(data["2t"][..., 0], values["2t (K)"], rtol=1e-6)
    np.testing.assert_allclose(data["2t_probability"][:, 0], (data["2t"] >= 280).mean("member"), rtol=1e-6)
    assert "10wdir_mean" not in data

    written = forecast(case, "FCTABLE_{variable}.sqlite", *words, build=tl.SANITIZED)["outputs"]
    assert written == ["FCTABLE_T2m.sqlite", "FCTABLE_Pcp.sqlite", "FCTABLE_D10m.sqlite"]
    database = sqlite3.connect(written[1])
    rain = pd.read_sql(
        "SELECT * FROM FC WHERE SID = '007' AND fcst_dttm = 978868800 ORDER BY lead_time", database
    )
    database.close()
    assert (list(rain.lead_time), set(rain.units), rain.valid_dttm[0]) == ([6, 12], {"kg/m^2"}, 978890400)
    np.testing.assert_allclose(
        rain.filter(like="tlkit_mbr"), 1000 * values["tp (m) (6h)"].cumsum("lead_hours"), rtol=1e-6
    )


def test_only_an_unchanged_earlier_table_is_replaced(case):
    def refusal(output, *words, status=2):
        words = ["--date=2001-01-07", "--places", case["reports"], "--output", output, *words]
        return tl.refused("forecast", case["model"], *words, status=status, build=tl.PLAIN)

    for _ in range(2):
        forecast(case, "p.csv", "--date=2001-01-07")
    Path("p.csv").write_text("my notes\n" + Path("p.csv").read_text())
    assert "--overwrite" in refusal("p.csv", status=1)
    assert "which this command reads" in refusal(case["reports"], "--overwrite")
    assert "{variable}" in refusal("p.txt")
    assert "no format of places" in refusal("p.grib2")

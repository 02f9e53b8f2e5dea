"""Scores at stations, against SciPy's interpolation and the `scores` package; and the files of reports."""

import gzip
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scores.continuous
import scores.probability
import station_data
import tl
import xarray as xr
from station_data import HOSTILE, STARTS


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stations")
    models = {
        "single": station_data.model(folder / "single", 2, members=1, seed=1),
        "ensemble": station_data.model(folder / "ensemble", 1, members=3, seed=2),
    }
    table = station_data.reports()
    table.to_csv(folder / "clean.csv", index=False)
    world = {"folder": folder, "models": models, "table": table}
    return world | {"clean": verify(world, folder / "clean.csv", cwd=folder)}


def words_of(world, *words, models=("single",)):
    return [*(f"--forecasts={name}={world['folder'] / name}" for name in models), "--observations", *words]


def verify(world, *words, models=("single",), **options):
    return tl.run("verify", *words_of(world, *words, models=models), **{"build": tl.PLAIN, **options})


def refusal(world, *words, status=1):
    return tl.refused("verify", *words_of(world, *words), status=status, build=tl.PLAIN)


def row(result, table="scores", **keys):
    (found,) = [
        r for r in result[table] if all(r.get(k) == v for k, v in {"area": "stations", **keys}.items())
    ]
    return found


def assert_same_scores(result, clean, variables=None):
    def numbers(of):
        rows = [r for r in of["scores"] if not variables or r["variable"] in variables]
        return {(r["model"], r["variable"], r["lead_hours"], k): r[k] for r in rows for k in ("rmse", "mae")}

    assert numbers(clean)
    assert numbers(result) == pytest.approx(numbers(clean), rel=2e-5)


def test_models_on_different_grids_score_as_scores_does_on_the_same_reports(world):
    table = world["table"].copy()
    table.loc[table.station == "1003", "station"] = HOSTILE
    table.loc[table.station == "1004", "elevation"] = np.nan
    table.loc[::7, ["2t (degC)", "tp (mm) (1h)"]] = np.nan
    pd.concat([table, table[:1].assign(station="far", latitude=40)]).to_csv("reports.csv", index=False)
    options = ["--block=12h", "--thresholds=tp=0.002,2r=70"]
    result = verify(world, "reports.csv", *options, models=world["models"], build=tl.SANITIZED)

    assert (result["observations"]["stations"], result["observations"]["outside"]) == (12, 1)
    assert {r["variable"] for r in result["scores"]} == {*station_data.UNITS, "2r", "10si", "10wdir"}
    for name, data in world["models"].items():
        forecasts = station_data.forecasts(data, table)
        for lead in station_data.LEADS:
            truths = station_data.truths(table, lead)
            for variable in ("2t", "2r", "10si", "msl", "tp"):
                members, truth = forecasts[variable].sel(lead=lead, drop=True), truths[variable]
                found = row(result, model=name, variable=variable, lead_hours=lead)
                mean, rmse = members.mean("number"), found["rmse"]
                assert rmse == pytest.approx(scores.continuous.rmse(mean, truth), rel=1e-5)
                assert found["mae"] == pytest.approx(scores.continuous.mae(mean, truth), rel=1e-5)
                assert found["bias"] == pytest.approx(
                    scores.continuous.mean_error(mean, truth), abs=1e-5 * rmse
                )
                if name == "ensemble":
                    crps = scores.probability.crps_for_ensemble(members, truth, "number", method="fair")
                    assert found["crps"] == pytest.approx(crps, rel=1e-5)
                    assert len(found["ranks"]) == 4

            chance = (forecasts.tp.sel(lead=lead) >= 0.002).mean("number")
            brier = ((chance - (truths.tp >= 0.002)) ** 2).where(truths.tp.notnull()).mean()
            assert row(result, "events", model=name, variable="tp", lead_hours=lead)[
                "brier"
            ] == pytest.approx(brier)

    direction = station_data.forecasts(world["models"]["single"], table)["10wdir"].sel(
        lead=6, number=0, drop=True
    )
    expected = scores.continuous.mae(direction, station_data.truths(table, 6)["10wdir"], is_angular=True)
    assert row(result, model="single", variable="10wdir", lead_hours=6)["mae"] == pytest.approx(
        expected, rel=1e-5
    )
    persisted = scores.continuous.rmse(station_data.truths(table, 0).msl, station_data.truths(table, 12).msl)
    assert row(result, model="persistence", variable="msl", lead_hours=12)["rmse"] == pytest.approx(
        persisted, rel=1e-5
    )
    assert row(result, "events", model="single", variable="2r", lead_hours=6)["threshold"] == 70
    gain = row(
        result, "differences", model="ensemble", against="single", variable="2t", lead_hours=6, metric="crps"
    )
    assert gain["low"] < gain["difference"] < gain["high"]

    report = Path(result["report"]).read_text()
    assert HOSTILE in [station["station"] for station in result["stations"]]
    assert "ensemble: gain in" in report and "&#60;script&#62;" in report and "<script" not in report


def test_a_gap_of_one_model_is_taken_from_all_and_heights_are_corrected_in_all_or_none(world):
    data = world["models"]["ensemble"].drop_vars("orog").sel(latitude=slice(64, 60))
    Path("north").mkdir()
    for start in STARTS:
        station_data.write_start(data.sel(start=start), f"north/{start:%d%H}.nc")
    result = verify(world, world["folder"] / "clean.csv", "--forecasts=north=north", "--variables=2t")

    table = world["table"].query("latitude >= 60").assign(elevation=np.nan)
    forecast = station_data.forecasts(world["models"]["single"], table)["2t"].sel(lead=6, number=0, drop=True)
    expected = scores.continuous.rmse(forecast, station_data.truths(table, 6)["2t"])
    assert row(result, model="single", variable="2t", lead_hours=6)["rmse"] == pytest.approx(
        expected, rel=1e-5
    )
    assert "not corrected for height" in result["log"]


def test_the_nearest_land_point_serves_with_its_own_height(world):
    options = ["--interpolation=nearest-land", "--lapse-rate=5", "--variables=2t"]
    result = verify(world, world["folder"] / "clean.csv", *options, models=["ensemble"])
    points = world["models"]["ensemble"].stack(point=["latitude", "longitude"])
    land = points.isel(point=points.lsm.values > 0.5)
    truths = station_data.truths(world["table"], 6)["2t"]
    errors = []
    for place in world["table"].drop_duplicates("station").itertuples():
        here, there = np.radians(place.latitude), np.radians(land.latitude.values)
        apart = np.radians(land.longitude.values - place.longitude)
        nearest = land.isel(
            point=np.argmax(np.sin(here) * np.sin(there) + np.cos(here) * np.cos(there) * np.cos(apart))
        )
        forecast = nearest["2t"].sel(lead=6).astype(float).mean("number") - 0.005 * (
            place.elevation - nearest.orog
        )
        errors.append(forecast.values - truths.sel(station=place.station).values)
    found = row(result, model="ensemble", lead_hours=6)["rmse"]
    assert found == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-5)


def test_bad_reports_are_dropped_and_counted(world):
    table = world["table"][["station", "latitude", "longitude", "elevation", "time", "2t (degC)"]].copy()
    noon = table.index[table.time == "2024-03-11T12"]
    without = table.drop(noon[:4])
    table.loc[noon[:3], "2t (degC)"] = [60, 85, -999]
    repeated = table.loc[noon[3:5]].assign(**{"2t (degC)": [-7.5, table.loc[noon[4], "2t (degC)"]]})
    without.to_csv("without.csv", index=False)
    table.to_csv("a.csv", index=False)
    repeated.assign(station="0" + repeated.station).to_csv("b.csv", index=False)

    result = verify(world, "a.csv", "b.csv")
    counts = {"reports": 12 * 16 - 4, "gross_errors": 2, "duplicates": 1, "conflicts": 1}
    assert result["observations"]["variables"] == {"2t": counts}
    assert_same_scores(result, verify(world, "without.csv"))


def test_a_station_that_moves_is_scored_where_it_was(world):
    table = world["table"].copy()
    later = (table.station == "1001") & (table.time > "2024-03-12")
    table.loc[later, ["latitude", "elevation"]] = [57.5, 20]
    table.to_csv("moved.csv", index=False)
    table.loc[later, "station"] = "new"
    table.to_csv("renamed.csv", index=False)
    moved = verify(world, "moved.csv")
    assert moved["observations"]["stations"] == 13
    assert_same_scores(moved, verify(world, "renamed.csv"))


def test_synoptic_sums_give_the_model_s_period_and_their_own(world):
    hourly = world["table"].set_index("time").groupby("station")["tp (mm) (1h)"]
    table = world["table"].iloc[:, :5].set_index(["station", "time"])
    hour = table.index.get_level_values("time").hour
    table["rr6h (mm)"] = hourly.rolling(6).sum().reindex(table.index).round(1).where(hour % 12 == 0)
    table["precipitation_12h_mm"] = (
        hourly.rolling(12).sum().reindex(table.index).round(1).where(hour % 12 == 6)
    )
    table.to_csv("synoptic.csv")
    assert_same_scores(verify(world, "synoptic.csv", "--variables=tp"), world["clean"], ["tp"])

    result = verify(world, world["folder"] / "clean.csv", "--variables=tp_12h")
    summed = station_data.forecasts(world["models"]["single"], world["table"]).tp.sum(["lead", "number"])
    expected = scores.continuous.rmse(summed, station_data.truths(world["table"], 12).tp_12h)
    assert row(result, model="single", lead_hours=12)["rmse"] == pytest.approx(expected, rel=1e-5)
    assert row(result, model="single", lead_hours=6)["rmse"] is None


def shifted(table, hours, spelling):
    return table.assign(time=(table.time + np.timedelta64(round(60 * hours), "m")).dt.strftime(spelling))


def plain_names(table):
    names = ["Station ID", "Lat", "Lon", "Altitude", "Date/Time", "Temperature", "RH", "Wind speed, kt"]
    table = table.assign(**{"10si (m/s)": table["10si (m/s)"] * 3600 / 1852})
    return table.set_axis([*names, "Wind direction", "MSLP", "Rain"], axis=1).to_csv(index=False)


def with_a_row_of_units(table):
    head = ",".join(name.split()[0] for name in table) + "\n,deg,deg,ft,UTC-5,°C,%,m/s,°,hPa,mm/h\n"
    return head + shifted(table, -5, "%F %R").assign(elevation=table.elevation / 0.3048).to_csv(
        index=False, header=False
    )


SPELLINGS = {
    "german": lambda t: (
        "Messwerte März;;\r\n\r\n"
        + shifted(t, 0, "%d.%m.%Y %H:%M")
        .rename(columns={"2t (degC)": "2t [°C]"})
        .to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
        + ";;;;\r\nQuelle: Beispiel\r\n"
    ).encode("cp1252"),
    "american": lambda t: (
        shifted(t, 0, "%-m/%-d/%y %-I:%M %p").to_csv(index=False, quoting=1).encode("utf-8-sig")
    ),
    "unicode text": lambda t: shifted(t, 5.5, "%FT%T+05:30").to_csv(index=False, sep="\t").encode("utf-16"),
    "serial": lambda t: (
        t.assign(time=((t.time - pd.Timestamp("1899-12-30")) / np.timedelta64(1, "D")).round(5))
        .to_csv(index=False, lineterminator="\r")
        .encode()
    ),
    "date and hour": lambda t: gzip.compress(
        t.assign(date=t.time.dt.strftime("%Y%m%d"), hour=t.time.dt.hour)
        .drop(columns="time")[::-1]
        .to_csv()
        .encode()
    ),
    "plain names": lambda t: plain_names(t).encode(),
    "row of units": lambda t: with_a_row_of_units(t).encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_gives_the_same_scores_however_it_is_saved(world, spelling):
    Path("table.csv").write_bytes(SPELLINGS[spelling](world["table"]))
    assert_same_scores(verify(world, "table.csv"), world["clean"])


def renamed(old, new, factor=1, offset=0):
    return lambda t: t.assign(**{old: t[old] * factor + offset}).rename(columns={old: new})


AMBIGUITIES = {
    "day or month": (
        lambda t: shifted(t.query("time < '2024-03-13'"), 0, "%d/%m/%Y %R"),
        "time=time (day first)",
    ),
    "period of the reports": (
        lambda t: renamed("tp (mm) (1h)", "tp")(t[t.time.dt.hour % 12 == 0]),
        "tp=tp (6h)",
    ),
    "do not tell": (renamed("10si (m/s)", "wind"), "wind=10si (m/s)"),
    "knots or km/h": (renamed("10si (m/s)", "10si", 3.6), "10si=10si (km/h)"),
    "Fahrenheit": (renamed("2t (degC)", "2t", 1.8, 32), "2t=2t (F)"),
    "sea level or at the station": (renamed("msl (hPa)", "pressure"), "pressure=msl"),
    "impossible in the units": (renamed("msl (hPa)", "msl (Pa)"), "msl (Pa)=msl (hPa)"),
    "no fixed offset": (
        lambda t: shifted(t, 1, "%F %R").rename(columns={"time": "time (local)"}),
        "time (local)=time (UTC+1)",
    ),
}


@pytest.mark.parametrize("cause", AMBIGUITIES)
def test_what_is_ambiguous_is_named_and_can_be_stated(world, cause):
    change, remedy = AMBIGUITIES[cause]
    change(world["table"]).to_csv("table.csv", index=False)
    assert cause in refusal(world, "table.csv")
    result = verify(world, "table.csv", "--columns", remedy)
    if cause not in ("day or month", "period of the reports"):  # these have fewer rows
        assert_same_scores(result, world["clean"])


def test_damage_and_misfits_are_refused_before_any_forecast(world):
    text = (world["folder"] / "clean.csv").read_text()
    for damaged, cause in [
        (text.replace("\n1002,", "\nOslo, Blindern,", 1), "line 3 has 12 cells"),
        (text[:-20], "it ends within line"),
        (text.replace(",0.0\n", ",trace\n", 1), "'trace' in the column 'tp (mm) (1h)'"),
        (text.replace("latitude,longitude", "longitude,latitude"), "swapped"),
        (text.replace("2024-", "2023-"), "the reports from 2023-03-09"),
    ]:
        Path("table.csv").write_text(damaged)
        assert cause in refusal(world, "table.csv")
    assert "which no file has" in refusal(world, "table.csv", "--columns=TA=2t", status=2)
    shutil.copy(world["folder"] / "clean.csv", "x.csv")
    assert "which this command reads" in refusal(world, "x.csv", "--output=x.html", "--overwrite", status=2)


def cf_layout(table, layout):
    names = {"2t (degC)": "air_temperature", "2r (%)": "rh", "10si (m/s)": "a", "msl (hPa)": "slp"}
    table = table.rename(
        columns={**names, "10wdir (degrees)": "dd", "tp (mm) (1h)": "rain", "station": "code"}
    )
    table = table.sort_values(["code", "time"] if layout != "indexed" else "time", ignore_index=True)
    places = table.drop_duplicates("code").sort_values("code").iloc[:, :4]
    columns = table.iloc[:, 4:]

    data = xr.Dataset({name: ("station", places[name].values) for name in places})
    if layout == "points":
        data = xr.Dataset({name: ("obs", table[name].values) for name in table})
    elif layout in ("contiguous", "indexed"):
        data = data.assign({name: ("obs", columns[name].values) for name in columns})
        counts = ("station", table.groupby("code").size().values, {"sample_dimension": "obs"})
        indices = ("obs", table.code.astype(int).values - 1001, {"instance_dimension": "station"})
        data["rows"] = counts if layout == "contiguous" else indices
    else:
        data = data.assign(
            {name: (("station", "obs"), columns[name].values.reshape(12, -1)) for name in columns}
        )
    if layout == "orthogonal":
        data = data.assign(time=data.time[0]).swap_dims(obs="time").transpose("time", ...)
        data["code"] = data.code.astype("S")
    if layout == "incomplete":
        data = data.pad(obs=(0, 3))

    units = {
        "air_temperature": "degC",
        "rh": "%",
        "a": "m s-1",
        "slp": "hPa",
        "dd": "degree",
        "rain": "kg m-2",
    }
    for name, text in units.items():
        data[name].attrs["units"] = text
    data.a.attrs["standard_name"] = "wind_speed"
    data.code.attrs["cf_role"] = "timeseries_id"
    data.time.encoding = {"units": "hours since 2024-01-01 01:00 +01:00", "dtype": "f8"}
    return data


@pytest.mark.parametrize("layout", ["orthogonal", "incomplete", "contiguous", "indexed", "points"])
def test_cf_layouts_give_the_scores_of_the_table(world, layout):
    cf_layout(world["table"], layout).to_netcdf("reports.nc")
    result = verify(world, "reports.nc", build=tl.SANITIZED if layout == "contiguous" else tl.PLAIN)
    assert_same_scores(result, world["clean"])
    assert sorted(station["station"] for station in result["stations"]) == sorted(set(world["table"].station))


def test_a_folder_of_single_stations_and_harp_s_table_give_the_scores_of_the_table(world):
    Path("each").mkdir()
    data = cf_layout(world["table"], "orthogonal")[
        ["air_temperature", "code", "latitude", "longitude", "elevation"]
    ]
    for station in range(12):
        data.isel(station=station).to_netcdf(f"each/{station}.nc")
    assert_same_scores(verify(world, "each"), world["clean"], ["2t"])

    names = ["SID", "lat", "lon", "elev", "valid_dttm", "T2m", "RH2m", "S10m", "D10m", "Pmsl", "AccPcp1h"]
    table = world["table"].set_axis(names, axis=1)
    table = table.assign(SID=table.SID.astype(int), valid_dttm=table.valid_dttm.astype("M8[s]").astype(int))
    units = ["K", "percent", "m/s", "degrees", "hPa", "kg/m^2"]
    database = sqlite3.connect("OBSTABLE_2024.sqlite")
    table.assign(T2m=table.T2m + 273.15).to_sql("SYNOP", database, index=False)
    pd.DataFrame({"parameter": names[5:], "accum_hours": [0] * 5 + [1], "units": units}).to_sql(
        "SYNOP_params", database
    )
    database.close()
    assert_same_scores(verify(world, "OBSTABLE_2024.sqlite"), world["clean"])


def test_a_real_vobs_file_gives_the_scores_of_its_numbers(world):
    lines = tl.shared("data/stations/vobs2019021701").read_text().splitlines()
    Path("vobs2024031106").write_text("\n".join(lines) + "\n")
    table = pd.DataFrame([line.split() for line in lines[19 : 19 + 1324]]).astype(float).replace(-99, np.nan)
    names = {
        0: "station",
        1: "lat",
        2: "lon",
        3: "elevation",
        5: "10wdir",
        6: "10si",
        7: "2t",
        8: "2d",
        9: "2r",
        12: "msl",
    }
    table[list(names)].rename(columns=names).assign(time="2024-03-11T06").to_csv("same.csv", index=False)

    options = ["--variables=2t,2d,2r,10si,10wdir,msl"]
    result = verify(world, "vobs2024031106", *options, build=tl.SANITIZED)
    assert result["observations"]["rows"] == 1324
    assert result["observations"]["variables"]["2t"]["reports"] > 30
    assert_same_scores(result, verify(world, "same.csv", *options, "--columns=10si=10si (m/s)"))

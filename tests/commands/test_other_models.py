"""tl-verify --forecasts. Files of other layouts and conventions must score as their source does."""

import shutil
from pathlib import Path

import numpy as np
import oracle
import pytest
import tl
import weather
import xarray as xr

pytestmark = pytest.mark.xdist_group("other_models")
PERIOD = "split.validate=[2001-01-06, 2001-01-08]"
SPAN = ["--date=2001-01-06T06", "--until=2001-01-07T18", "--steps=4"]
CHOSEN = "--variables=2t,tp,10si"
HOUR = weather.HOUR


def run(command, *words, **options):
    return tl.run(command, *words, **{"build": tl.PLAIN, **options})


@pytest.fixture(scope="module")
def made(tmp_path_factory, planet, small):
    """A stretched model, its scores, and its forecasts of the region over start, lead, y and x."""
    folder = tmp_path_factory.mktemp("other")
    model = run("train", *small, "train.steps=2", f"output={folder}/runs")["checkpoint"]
    files = run("forecast", model, *SPAN, "--region-only", f"--output={folder}/region/{{date}}.nc")["outputs"]
    return {
        "model": model,
        "folder": folder,
        "files": files,
        "forecast": oracle.forecasts(files),
        "analysis": oracle.analysis(planet / "region.zarr"),
        "truth": small[1],
    }


def table(result, model, metrics=("rmse", "bias", "mae", "acc"), **keys):
    return {
        (row["area"], row["variable"], row["lead_hours"], metric): row[metric]
        for row in result["scores"]
        for metric in metrics
        if row["model"] == model and all(row[key] == value for key, value in keys.items())
    }


def leads(result):
    return sorted({row["lead_hours"] for row in result["scores"]})


def rmse(made, forecast, name, hours, period=6, where=True):
    """Of a field over start, y and x, by xarray."""
    analysis = made["analysis"]
    times = [forecast.start + (hours - back) * HOUR for back in range(0, period, 6)]
    truth = sum(analysis[name].sel(time=time).reset_coords(drop=True) for time in times)
    return float(np.sqrt(((forecast - truth) ** 2).where(where).weighted(oracle.weights(analysis)).mean()))


def as_file(made, data, units=None):
    """With the layout of cfgrib and of most archives: a start and a step, on latitude and longitude."""
    grid = made["analysis"]
    data = data[[name for name in ("2t", "tp", "10u", "10v") if name in data]].rename(
        start="time", lead="step"
    )
    data = data.assign_coords(
        step=data.step.values * HOUR, y=grid.latitude[:, 0].values, x=grid.longitude[0].values
    )
    for name, unit in {"2t": "K", "tp": "m", "10u": "m s-1", "10v": "m s-1", **(units or {})}.items():
        if name in data:
            data[name].attrs = {"units": unit} if unit else {}
    return data.rename(y="latitude", x="longitude").drop_encoding().drop_attrs(deep=False)


@pytest.mark.parametrize("ending", ["nc", "grib2"])
def test_a_checkpoints_own_files_score_as_it_does(made, ending):
    run("forecast", made["model"], *SPAN, f"--output=own/{{date}}.{ending}")
    result = run(
        "verify", made["model"], PERIOD, "--names=model", "--forecasts=files=own", build=tl.SANITIZED
    )
    assert [(model["name"], model["interpolated"]) for model in result["models"]] == [
        ("files", False),
        ("model", False),
    ]
    assert (result["starts"], leads(result)) == (7, [6, 12, 18, 24])
    own = table(result, "model")
    assert {key[0] for key in own} == {"alps", "outside"}
    # GRIB's 24 bits round a pressure by some hundredths of a pascal.
    for key, score in table(result, "files").items():
        assert score == pytest.approx(own[key], abs=1e-5 * max(own[(*key[:3], "rmse")], key[3] == "acc")), key
    assert {(row["model"], row["against"]) for row in result["differences"]} >= {
        ("model", "files"),
        ("files", "model"),
    }
    assert "no analyses" not in result["log"]


def test_other_conventions_score_the_same_without_a_checkpoint(made):
    forecast = made["forecast"]
    running = forecast.assign(tp=1000 * forecast.tp.cumsum("lead").assign_coords(lead=forecast.lead))
    running["2t"] = running["2t"] - 273.15
    other = as_file(made, running, {"2t": "degC", "tp": "kg m-2"}).rename(
        {"2t": "t2m", "10u": "u10", "10v": "v10"}
    )
    other.isel(latitude=slice(None, None, -1)).transpose("step", "longitude", ...).to_zarr(
        "a,b.zarr", zarr_format=2
    )

    # anemoi-inference's Zarr has bare names, a list of points, and neither units nor a start.
    for start in forecast.start.values:
        data = as_file(made, forecast, dict.fromkeys(["2t", "tp", "10u", "10v"])).sel(time=start, drop=True)
        data = data.stack(values=["latitude", "longitude"]).reset_index("values")
        data = data.assign_coords(step=start + data.step.values).rename(step="time")
        data.to_netcdf(f"bare-{start.astype('M8[h]').item():%Y%m%d%H}.nc")

    given = [f"--forecasts=own={made['folder']}/region", "--forecasts=other=a,b.zarr,bare=bare-{date}.nc"]
    result = run("verify", made["truth"], *given, build=tl.SANITIZED)
    assert (result["starts"], leads(result)) == (7, [6, 12, 18, 24])
    for name in ("2t", "tp", "10si"):
        own = table(result, "own", ["rmse"], variable=name)
        assert own["alps", name, 18, "rmse"] == pytest.approx(
            rmse(made, forecast[name].sel(lead=18), name, 18), rel=1e-4
        )
        for model in ("other", "bare"):
            assert table(result, model, ["rmse"], variable=name) == pytest.approx(own, rel=1e-4)
    assert set(table(result, "other", variable="msl").values()) == {None}
    assert "put {date} into the path" in tl.refused(
        "verify", made["truth"], "--forecasts=bare=bare-*.nc", build=tl.PLAIN
    )


def test_models_with_different_steps_share_leads_and_periods(made, small):
    forecast = made["forecast"]
    sparse = forecast.assign(tp=forecast.tp.cumsum("lead").assign_coords(lead=forecast.lead)).sel(
        lead=[12, 24]
    )
    as_file(made, sparse).to_netcdf("sparse.nc")
    slow = run("train", *small, "train.steps=0", "model.timestep=12h", "data.accumulated_over=6h")[
        "checkpoint"
    ]
    names = "--names=model,sparse,slow"
    result = run(
        "verify", made["model"], slow, PERIOD, CHOSEN, "--steps=4", "--forecasts=sparse=sparse.nc", names
    )
    assert [model["name"] for model in result["models"]] == ["model", "sparse", "slow"]
    assert leads(result) == [12, 24]
    assert table(result, "sparse", ["rmse"]) == pytest.approx(table(result, "model", ["rmse"]), rel=1e-5)

    summed = forecast.tp.sel(lead=[18, 24], start=slice(result["first"], result["last"])).sum("lead")
    assert table(result, "model")["alps", "tp", 24, "rmse"] == pytest.approx(
        rmse(made, summed, "tp", 24, 12), rel=1e-4
    )


def test_uneven_leads_keep_the_period_that_their_sums_have(made):
    Path("some").mkdir()
    for path in made["files"]:
        xr.load_dataset(path).isel(time=[1, 3]).to_netcdf(f"some/{Path(path).name}")
    result = run("verify", made["model"], PERIOD, CHOSEN, "--names=model", "--forecasts=some=some")
    assert leads(result) == [12, 24]
    expected = rmse(made, made["forecast"].tp.sel(lead=24), "tp", 24)
    assert table(result, "model")["alps", "tp", 24, "rmse"] == pytest.approx(expected, rel=1e-4)

    as_file(made, made["forecast"].sel(lead=[6, 18, 24])).to_netcdf("uneven.nc")
    words = [made["truth"], CHOSEN, "--forecasts=uneven=uneven.nc"]
    assert "--accumulated-over uneven=6h" in tl.refused("verify", *words, build=tl.PLAIN)
    result = run("verify", *words, "--accumulated-over=uneven=6h")
    assert leads(result) == [6, 18, 24]
    assert table(result, "uneven")["alps", "tp", 24, "rmse"] == pytest.approx(expected, rel=1e-4)


def test_what_one_model_lacks_counts_for_none(made):
    """The files lack a start, the grid's rim, and in one field the half in which the errors are largest."""
    forecast = made["forecast"]
    kept = forecast.drop_isel(start=2)
    error = abs(kept["2t"].sel(lead=6) - made["analysis"]["2t"].sel(time=kept.start + 6 * HOUR))
    easy = (error < error.median()).reset_coords(drop=True)
    kept["2t"] = kept["2t"].where(easy | (kept.lead > 6))
    as_file(made, kept[["2t"]]).isel(latitude=slice(1, -1), longitude=slice(2, None)).to_netcdf("cut.nc")

    result = run("verify", made["model"], PERIOD, "--names=model", "--forecasts=cut=cut.nc")
    assert (result["starts"], result["models"][0]["lacking_starts"]) == (6, 1)
    assert table(result, "cut") == pytest.approx(table(result, "model"), rel=1e-5)
    inside = xr.zeros_like(easy)
    inside[{"y": slice(1, -1), "x": slice(2, None)}] = True
    persisted = made["analysis"]["2t"].sel(time=kept.start).reset_coords(drop=True)
    expected = rmse(made, persisted, "2t", 6, where=easy & inside)
    assert table(result, "persistence")["alps", "2t", 6, "rmse"] == pytest.approx(expected, rel=1e-4)


def test_an_ensemble_on_a_rotated_grid_in_grib(made):
    """Interpolation keeps its fields, which are planes. Its winds follow a grid that ends in the region."""
    analysis = made["analysis"]
    north, east = float(analysis.latitude.mean()), float(analysis.longitude[0, 5])
    grid = weather.box(
        1, -9, -17, 17, latitudeOfSouthernPoleInDegrees=north - 90, longitudeOfSouthernPoleInDegrees=east + 20
    )
    grid |= {"longitudeOfFirstGridPointInDegrees": 325, "longitudeOfLastGridPointInDegrees": 359}
    grid |= {
        "latitudeOfFirstGridPointInDegrees": 2,
        "latitudeOfLastGridPointInDegrees": -8,
        "uvRelativeToGrid": 1,
    }
    shape = (grid["Nj"], grid["Ni"])

    def message(values, **keys):
        return weather.message(
            values, "rotated_ll_sfc_grib2", **grid, productDefinitionTemplateNumber=1, **keys
        )

    latitudes, longitudes = (
        a.reshape(shape) for a in weather.decoded(message(np.zeros(shape)), "latitudes", "longitudes")
    )
    along_x = np.gradient(longitudes, axis=1) * np.cos(np.radians(latitudes)) + 1j * np.gradient(
        latitudes, axis=1
    )
    wind = (3 + 1j) * abs(along_x) / along_x
    with open("ens.grib", "wb") as file:
        for day, numbers in {5: (3, 4, 5), 6: (6, 7, 8), 7: (0, 1)}.items():
            for number in numbers:
                keys = {"dataDate": 20010100 + day, "step": 12, "number": number}
                fields = {"2t": 270 + number % 3 + latitudes / 4, "10u": wind.real, "10v": wind.imag}
                file.writelines(message(values, **keys, shortName=name) for name, values in fields.items())

    result = run("verify", made["truth"], "--forecasts=ens=ens.grib", build=tl.SANITIZED)
    assert {key: result["models"][0][key] for key in ("members", "interpolated", "lacking_starts")} == {
        "members": 3,
        "interpolated": True,
        "lacking_starts": 1,
    }
    latitude, longitude = np.radians(analysis.latitude), np.radians(analysis.longitude - east - 20)
    tilt = np.radians(north)
    rotated = np.degrees(
        np.arcsin(np.sin(latitude) * np.cos(tilt) - np.cos(latitude) * np.cos(longitude) * np.sin(tilt))
    )
    inside = ((rotated < 2.02) & (rotated > -8.02)).reset_coords(drop=True)
    assert 0.2 < inside.mean() < 0.8
    starts = xr.DataArray(np.array(["2001-01-05", "2001-01-06"], "M8[ns]"), dims="start")
    zero = xr.zeros_like(starts, float).assign_coords(start=starts)
    for name, mean in {
        "2t": 271 + analysis.latitude.reset_coords(drop=True) / 4,
        "10u": 3,
        "10v": 1,
    }.items():
        expected = rmse(made, zero + mean, name, 12, where=inside)
        assert table(result, "ens")["alps", name, 12, "rmse"] == pytest.approx(expected, rel=2e-3)
    assert table(result, "ens", ["spread"])["alps", "2t", 12, "spread"] == pytest.approx(1, rel=1e-3)


def test_variables_are_derived_from_what_the_files_have(made):
    forecast = as_file(made, made["forecast"])
    u, v, running = (
        forecast["10u"],
        forecast["10v"],
        1000 * forecast.tp.cumsum("step").assign_coords(step=forecast.step),
    )
    parts = {
        "10si": np.hypot(u, v).assign_attrs(units="m s-1"),
        "10wdir": (np.degrees(np.arctan2(-u, -v)) % 360).assign_attrs(units="degree"),
        "cp": (running / 4).assign_attrs(units="kg m-2"),
        "lsp": (running * 3 / 4).assign_attrs(units="kg m-2"),
    }
    xr.Dataset(parts).to_netcdf("parts.nc")
    given = f"--forecasts=own={made['folder']}/region,parts=parts.nc"
    result = run("verify", made["truth"], given, "--variables=10u,10si,tp", build=tl.SANITIZED)
    assert table(result, "parts", ["rmse"]) == pytest.approx(table(result, "own", ["rmse"]), rel=1e-4)


def test_mistakes_are_named(made):
    def refused(*words, status=1):
        return tl.refused("verify", *words, status=status, build=tl.PLAIN)

    own = f"--forecasts=own={made['folder']}/region"
    assert "global=DATASET" in refused(own, status=2)
    assert "give a name and a path" in refused(made["truth"], "--forecasts=folder/", status=2)
    assert "own starts from 2001-01-06T06" in refused(
        made["truth"], own, "split.validate=[2001-01-01, 2001-01-02]"
    )

    as_file(made, 1000 * made["forecast"][["10u"]], {"10u": None}).to_netcdf("wrong.nc")
    assert "state its right units" in refused(made["truth"], "--forecasts=wrong=wrong.nc")
    shutil.copy(made["files"][0], "scores.json")
    assert "which this command reads" in refused(
        made["truth"], "--forecasts=own=scores.json", "--output=.", "--overwrite", status=2
    )

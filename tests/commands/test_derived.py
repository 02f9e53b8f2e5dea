"""Variables that the data lacks and that follow from its own, and the look at them before training."""

import shutil

import archives
import numpy as np
import pytest
import tl
import xarray as xr
from weather import Made, fields, flat, value

TINY = ["model={channels: 8, heads: 2, layers: 1}", "graph.mesh_level=1", "train.steps=0"]
BRIEFLY = [
    "train={steps: 2, batch: 1, lr: 1e-4}",
    "domains.r.mesh_level=2",
    "split.train=[2020-01-01, 2020-01-03]",
]


def made(*words, **options):
    return Made(*words, **{"build": tl.PLAIN, **options})


def rows(report):
    return {row["name"]: row for row in report["variables"]}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A model with the MLPP-47 variables."""
    folder = tmp_path_factory.mktemp("base")
    globe = folder / "globe.zarr"
    made(archives.write_globe(folder / "globe.nc"), "--forcings", output=str(globe))
    words = [f"global={globe}", "variables.set=MLPP-47", f"output={folder}", *TINY]
    return tl.run("train", *words, build=tl.PLAIN)["checkpoint"]


@pytest.mark.parametrize(
    ("write", "derived"),
    [(lambda path: archives.write_harmonie(path, 99), "2d q tp"), (archives.write_cerra, "10u 10v 2d q")],
    ids=["harmonie", "cerra"],
)
def test_a_producers_archive_fine_tunes_a_model_without_renaming(base, write, derived):
    places = write("archive.grib")
    dataset = made("archive.grib", "--variables=MLPP-47")
    order = dataset.order_of(*places)
    dates = [archives.weather(*places, hour) for hour in archives.HOURS]
    assert len(dataset.names) == 79 and len(dataset.dates) == len(dates)
    for name in set(dataset.names) & set(dates[0]):
        expected = np.array([date[name][order] for date in dates]) * (1000 if name == "tp" else 1)
        tolerance = {"q": {"rtol": 0.01}, "2d": {"atol": 0.02}}.get(
            name.split("_")[0], {"atol": 0.03, "rtol": 1e-6}
        )
        np.testing.assert_allclose(dataset[name], expected, err_msg=name, **tolerance)

    look = tl.run("inspect", base, "archive.grib", build=tl.PLAIN)
    found = {row["name"].split("_")[0] for row in look["variables"] if row["source"] == "derived"}
    assert look["fits"] and look["part"] == "region" and " ".join(sorted(found)) == derived
    assert rows(look)["tp"]["scale"] == 0.001 and "turned" in rows(look)["u_850"]["conversion"]

    # The files give the model what the dataset does, whose values are right.
    runs = [
        tl.run("warmstart", base, f"domains.r.dataset={path}", *BRIEFLY, build=tl.PLAIN)
        for path in ("archive.grib", "made.zarr")
    ]
    assert runs[0]["step"] == 2 and tl.same_tensors(runs[0]["checkpoint"], runs[1]["checkpoint"], "model")
    assert "derived     q_" in runs[0]["log"] and "derived" not in runs[1]["log"]


def test_a_run_on_an_anemoi_dataset_derives_resumes_and_forecasts(base):
    archives.write_cerra("cerra.grib")
    made("cerra.grib", "--forcings")
    words = [base, "domains.r.dataset=made.zarr", *BRIEFLY]
    whole = tl.run("warmstart", *words, "train.checkpoint_every=1", build=tl.SANITIZED)
    shutil.copy(whole["checkpoint"], "whole.safetensors")
    resumed = tl.run("train", "--resume", whole["folder"], "--step=1", build=tl.SANITIZED)
    assert "step 2/2" in resumed["log"] and tl.same_tensors("whole.safetensors", resumed["checkpoint"])
    assert np.isfinite(tl.forecast(whole["checkpoint"], date="2020-01-02T00", build=tl.PLAIN)["q_850"]).all()
    assert "which tlkit derives from" in tl.refused(
        "export", whole["checkpoint"], "--training", "--output=out", build=tl.PLAIN
    )


def test_a_global_model_is_verified_against_what_a_region_lacks(base):
    archives.write_cerra("cerra.grib")
    words = ["domains.r.dataset=cerra.grib", "--variables=10u", "--steps=1", "--output=scores"]
    assert "derived     10u from" in tl.run("verify", base, *words, build=tl.PLAIN)["log"]


def test_a_look_before_training_shows_all_that_is_wrong(base):
    data = fields("t2m", "msl", "tp", "10si")
    data["t2m"] = (20 * data.t2m).assign_attrs(units="degC")
    data.msl.attrs["units"] = "m"
    data.tp.attrs.update(units="mm", long_name="Total precipitation")
    data.to_netcdf("in.nc")
    words = [base, "in.nc", "domains.r.may_lack=skt", "variables.drop=[q,t,u,v]", "domains.r.units.msl=m"]
    look = tl.run("inspect", *words)
    found = rows(look)
    assert not look["fits"] and {"10u", "2d", "z_500"} <= set(look["lacking"]) and look["unused"] == ["10si"]
    assert [found[name]["source"] for name in ("2t", "skt", "insolation")] == ["stored", "masked", "computed"]
    assert (found["2t"]["units"], found["2t"]["offset"], found["2t"]["original_names"]) == (
        "degC",
        273.15,
        ["t2m"],
    )
    assert found["10u"]["needs"] == "10si and 10wdir" and "q_500" not in found
    assert "data.accumulated_over" in found["tp"]["problem"] and "in m" in found["msl"]["problem"]

    text, _ = tl.complete("inspect", [*words, "data.accumulated_over=6h"], 0, build=tl.PLAIN)
    assert (
        "plus 273.15" in text
        and "follows from 10si and 10wdir" in text
        and "data.accumulated_over" not in text
    )
    assert "pattern in quotes" in tl.refused("inspect", "in.nc", "in.nc", status=2, build=tl.PLAIN)


def state(**values):
    """Fields that are the same everywhere, from pairs of a value and its units."""
    data = fields(*values)
    for name, (number, units) in values.items():
        data[name] = xr.full_like(data[name], number).assign_attrs({"units": units} if units else {})
    return data


def test_the_formulas_give_the_numbers_of_earthkit_meteo():
    """These are from its version 0.6.2, and w from Anemoi's filter wz_to_w, whose gas constant is 287."""
    screen = {
        "t2m": (-5, "degC"),
        "r2": (0.8, "1"),
        "sp": (950, "hPa"),
        "si10": (10, "knot"),
        "wdir10": (200, ""),
    }
    aloft = {"t850": (262, "K"), "r850": (70, ""), "w850": (0.5, "m/s"), "t300": (230, ""), "r300": (50, "%")}
    state(**screen, **aloft, gh500=(5500, "gpm")).to_netcdf("in.nc")
    expected = {
        "2d": 265.2405,
        "2sh": 0.002210696,
        "10u": 1.759504,
        "10v": 4.834196,
        "q_850": 0.001237035,
        "q_300": 9.261238e-05,
        "dpt_850": 256.6664,
        "w_850": -5.538585,
        "z_500": 53936.57,
    }
    result = made("in.nc", f"--variables={','.join(expected)}", build=tl.SANITIZED)
    assert result.names == sorted(expected)
    for name, number in expected.items():
        assert result[name] == pytest.approx(number, rel=3e-4 if name == "w_850" else 1e-5), name
    assert made("in.nc", "--variables=q,2t", output="levels.zarr").names == ["2t", "q_300", "q_850"]
    assert value("in.nc", "2d", (50, 0), "--date=2020-01-01")["value"] == pytest.approx(expected["2d"])


def test_a_model_level_has_no_pressure_in_its_name():
    data = state(t=(260, "K"), r=(70, "%")).expand_dims(hybrid=[50], axis=1)
    data.to_netcdf("in.nc")
    assert "names q_50" in tl.refused(
        "dataset", "create", "in.nc", "--variables=q_50", "--output=a", build=tl.PLAIN
    )


def test_precipitation_is_the_sum_of_all_its_parts():
    data = fields("RAINNC", "RAINC", "RAINSH", hours=range(1, 5))
    running = data.cumsum("time").assign_coords(time=data.time)
    running.attrs = {"MAP_PROJ": 6, "SIMULATION_START_DATE": "2020-01-01_00:00:00"}
    running.to_netcdf("wrf.nc")
    total = data.RAINNC + data.RAINC + data.RAINSH
    np.testing.assert_allclose(made("wrf.nc", "--variables=tp")["tp"], flat(total), atol=1e-6)
    running.drop_vars("RAINC").to_netcdf("part.nc")
    assert "names tp" in tl.refused(
        "dataset", "create", "part.nc", "--variables=tp", "--output=a", build=tl.PLAIN
    )

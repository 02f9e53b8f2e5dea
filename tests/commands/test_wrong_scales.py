"""Data that states no units is compared with the model, and a region with its globe."""

import re
from pathlib import Path

import numpy as np
import pytest
import tl
from faults import Copy, era5

TINY = ["model={channels: 8, heads: 2, layers: 1}", "graph.mesh_level=1", "train={steps: 1, batch: 1}"]


def refused(*words, command="warmstart"):
    return tl.refused(command, *words, build=tl.PLAIN)


def stretched(region=None, globe=None):
    """A base of Anemoi's that states no units."""
    data = tl.shared("anemoi/data")
    return [
        data.parent / "2026-08/last.ckpt",
        f"global={globe or data / 'global.zarr'}",
        f"domains.x.dataset={region or data / 'regional.zarr'}",
        "train={steps: 1, batch: 1}",
    ]


@pytest.fixture(scope="module")
def clean_loss(tmp_path_factory):
    result = tl.run("warmstart", *stretched(), f"output={tmp_path_factory.mktemp('runs')}")
    assert "warning" not in result["log"] and result["damaged_dates"] == []
    return result["loss"]


SCALES = [
    ("10u", 3600 / 1852, 0, "in knot"),
    ("10v", 3.6, 0, "in km/h"),
    ("z", 1 / 9.80665, 0, "height in metres"),
    ("z_500", 1 / 98.0665, 0, "in dam"),
    ("tp", 1000, 0, "in mm"),
    ("tp", 1e-3, 0, "other units"),
    ("tp", 1000 / 21600, 0, "rate per second"),
    ("msl", 0.01, 0, "in hPa"),
    ("2t", 1, -273.15, "in degC"),
    ("t_850", 1.8, -459.67, "in degF"),
    ("lsm", 100, 0, "in %"),
    ("10v", -1, 0, "opposite sign"),
    ("insolation", 1000, 0, "other units"),
]


@pytest.mark.parametrize(("name", "factor", "offset", "cause"), SCALES)
def test_a_wrong_scale_is_refused_with_its_cause_and_the_remedy_works(
    clean_loss, name, factor, offset, cause
):
    region = Copy(tl.shared("anemoi/data/regional.zarr"))
    region[name] = region[name].astype(float) * factor + offset
    words = stretched(region.save())
    message = refused(*words)
    assert f"bad.zarr has {name} " in message and cause in message
    remedy = re.search(rf"domains\.x\.units\.{name}=[^;,]+", message)[0]
    assert tl.run("warmstart", *words, remedy, build=tl.PLAIN)["loss"] == pytest.approx(clean_loss, rel=1e-4)


FAULTS = {
    "sum over 1h, where the model has 6h": lambda d: d.__setitem__("tp", d["tp"] / 6),
    "sum over 3h, where the model has 6h": lambda d: d.__setitem__("tp", d["tp"] / 2),
    "sums at the starts of forecasts": lambda d: d.__setitem__("tp", 0),
    "offset of 9": lambda d: d.__setitem__("t_850", d["t_850"] + 9.5),
    "opposite meaning": lambda d: d.__setitem__("lsm", 1 - d["lsm"]),
    "turned by about 3": lambda d: d.turn_winds(35),
    "along the axes of its grid": lambda d: d.turn_winds(
        0.85 * ((d.group["longitudes"][:] + 180) % 360 - 180)
    ),
    "10u and 10v swapped": lambda d: d.data.__setitem__(np.s_[:, [0, 1]], d.data[:, [1, 0]]),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_other_faults_of_a_region_are_named(cause):
    region = Copy(tl.shared("anemoi/data/regional.zarr"))
    FAULTS[cause](region)
    words = stretched(region.save())
    message = refused(*words)
    assert cause in message and "data.check_statistics=false" in message


@pytest.mark.parametrize(
    ("steps", "names", "cause"),
    [
        (1, None, "6h later"),
        (-4, ["msl", "vo_850"], "24h earlier"),
        (1 / 3, ["msl"], "2h later"),
        (1, ["vo_850"], "vo_850 that"),
        (1, ["insolation"], "insolation that"),
        (120, ["msl", "vo_850"], "other weather"),
    ],
)
def test_real_weather_at_the_wrong_time_is_refused(steps, names, cause):
    europe = Copy(tl.shared("era5-base/europe.zarr"))
    europe.shift(steps, names)
    assert cause in refused(*era5("train.steps=0", europe=europe.save()))


@pytest.mark.parametrize("hours", [-6, 12])
def test_a_small_region_with_wrong_dates_is_refused(planet, small, hours):
    tl.copy_dataset(planet / "region.zarr", "late.zarr")["dates"][:] += np.timedelta64(hours, "h")
    assert "shifted in time" in refused(*small, "domains.alps.dataset=late.zarr", command="train")


@pytest.mark.parametrize("part", ["europe", "globe"])
def test_vorticity_that_is_far_too_small_is_refused_and_can_be_stated(part):
    bad = Copy(tl.shared(f"era5-base/{'global' if part == 'globe' else part}.zarr"))
    bad["vo_850"] *= 1e-5
    words = era5("train={steps: 1, validate_samples: 1}", **{part: bad.save()})
    key = "data.units.vo_850" if part == "globe" else "domains.europe.units.vo_850"
    assert f"{key}=x100000" in refused(*words)
    run = tl.run("warmstart", *words, f"{key}=x100000", build=tl.PLAIN)
    clean = tl.run("warmstart", *era5(words[-1]), build=tl.PLAIN)
    assert run["loss"] == pytest.approx(clean["loss"], rel=1e-4)

    # The run remembers what was stated, and says so where that no longer holds.
    assert tl.forecast(run["folder"], date="2026-02-01", build=tl.PLAIN)["vo_850"].std() > 1e-5
    message = refused(run["folder"], *era5()[2:], "--date=2026-02-01", "--output=f.nc", command="forecast")
    assert f"{key} is 'x100000'" in message
    tl.forecast(run["folder"], *era5()[2:], f"{key}=null", date="2026-02-01", build=tl.PLAIN)


@pytest.mark.parametrize(("names", "factor"), [(["10u", "10v"], 1.944), (["z"], 0.102), (["tp"], 1 / 6)])
def test_a_globe_is_compared_with_a_global_model(names, factor):
    data = tl.shared("anemoi/data")
    globe = Copy(data / "global.zarr")
    for name in names:
        globe[name] *= factor
    message = refused(data.parent / "2026-08-transformer/inference-last.ckpt", f"global={globe.save()}")
    assert f"has {names[0]} with mean" in message


def test_units_are_stated_in_a_recipe_by_name_or_by_parameter(clean_loss):
    region = Copy(tl.shared("anemoi/data/regional.zarr"))
    region["10u"] *= 3600 / 1852
    region["t_850"] -= 273.15
    Path("units.yaml").write_text("domains:\n  x:\n    Units: {10U: knots, t: Celsius}\n")
    checkpoint, *words = stretched(region.save())
    assert tl.run("warmstart", checkpoint, "units.yaml", *words)["loss"] == pytest.approx(
        clean_loss, rel=1e-4
    )
    for setting, message in {
        "10w=knot": "does not have",
        "10u=xy": "a factor such as",
        "10u=K": "10u in K",
    }.items():
        status = 1 if setting.endswith("K") else 2
        assert message in tl.refused(
            "warmstart", checkpoint, *words, f"domains.x.units.{setting}", status=status
        )


def test_the_period_of_one_dataset_is_stated_against_what_it_says(clean_loss):
    """Sums of three hours, every three hours, that claim to be of six."""
    source = tl.shared("anemoi/data/regional.zarr")
    halves = tl.select(source, "halves.zarr", dates=np.repeat(np.arange(10), 2))
    halves["dates"][:] = halves["dates"][:] - np.tile([3, 0], 10).astype("m8[h]")
    halves.attrs["variables_metadata"] = {"tp": {"process": "accumulation", "period": [0, 6]}}
    region = Copy("halves.zarr")
    region["tp"] /= 2
    words = stretched(region.save())
    assert "domains.x.accumulated_over=3h" in refused(*words)
    assert tl.run("warmstart", *words, "domains.x.accumulated_over=3h")["loss"] == pytest.approx(
        clean_loss, rel=1e-4
    )


REAL = {
    "era5-netcdf/era5_global_5deg.nc": [
        "era5-netcdf/era5_europe_2p5deg.nc",
        "era5-netcdf/era5_namerica_2p5deg.nc",
    ],
    "gfs-winds/global.nc": ["gfs-winds/europe.nc", "gfs-winds/north-america.nc"],
    "gfs-hrrr/gfs_10m_wind_1deg_20260805_20260822.nc": [
        "gfs-hrrr/hrrr_10m_wind_northeast_20260805_20260822.nc"
    ],
    "era5-zarr/era5_msl_2025-2026_djf_2.5x2.5.zarr": ["era5-netcdf/era5_europe_2p5deg.nc"],
}


@pytest.mark.parametrize("globe", REAL)
def test_no_date_of_real_weather_raises_an_alarm(globe):
    """Validation on all dates screens them all, storms included."""
    data = tl.shared("data")
    domains = [f"domains.d{i}.dataset={data / region}" for i, region in enumerate(REAL[globe])]
    everything = [
        "split={train: [null, null], validate: [null, null]}",
        "train.steps=0",
        "domains.d0.mesh_level=1",
    ]
    result = tl.run("train", f"global={data / globe}", *domains, *TINY, *everything, build=tl.PLAIN)
    assert result["damaged_dates"] == [] and result["validation"]["forecasts"] >= 8
    assert "with mean" not in result["log"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda d: d.data.__imul__(1.944), "in knot"),
        (lambda d: d.turn_winds(40), "turned by"),
        (lambda d: d.shift(12), "shifted in time"),
    ],
)
def test_faults_show_through_the_differences_of_two_real_models(fault, cause):
    gfs, hrrr = sorted(tl.shared("data/gfs-hrrr").glob("*.nc"))
    tl.run("dataset", "create", hrrr, "--output=hrrr.zarr", build=tl.PLAIN)
    region = Copy("hrrr.zarr")
    fault(region)
    assert cause in refused(f"global={gfs}", f"domains.us.dataset={region.save()}", *TINY, command="train")

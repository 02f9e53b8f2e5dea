"""tl-dataset create as a long job, and weather files as the datasets of runs."""

import time
from pathlib import Path

import numpy as np
import pytest
import tl
import xarray as xr
from weather import AXES, HOUR, START, Made, fields, flat, value

TINY = [
    "model={channels: 8, heads: 2, layers: 1, learned_channels: 2}",
    "graph={mesh_level: 1, encoder_neighbours: 6}",
    "train={steps: 3, batch: 2, warmup: 0}",
]


def content(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_statistics_and_tendencies_skip_gaps_and_nans():
    data = fields("msl", "sst", hours=[0, 6, 12, 24, 30]) + 1e5
    data.sst[:, 0] = np.nan
    data.to_netcdf("in.nc")
    made = Made("in.nc", "--forcings")
    assert made.group.attrs["variables_with_nans"] == ["sst"] and len(made.names) == 11
    assert made.metadata["insolation"] == {"computed_forcing": True, "constant_in_time": False}
    np.testing.assert_allclose(made["sin_latitude"][0], np.sin(np.radians(made.latitudes)), rtol=1e-6)
    values = made.data.astype(float)
    assert np.isnan(values[3]).all()
    for prefix, array in (("", values), ("statistics_tendencies_6h_", np.diff(values, axis=0))):
        for name, function in (
            ("mean", np.nanmean),
            ("stdev", np.nanstd),
            ("minimum", np.nanmin),
            ("maximum", np.nanmax),
            ("sums", np.nansum),
        ):
            np.testing.assert_allclose(
                made.group[prefix + name][:], function(array, (0, 2, 3)), rtol=1e-9, atol=1e-12
            )
    assert "exists already" in tl.refused("dataset", "create", "in.nc", "--output=made.zarr", build=tl.PLAIN)


def test_a_killed_job_goes_on_and_ends_with_the_same_bytes():
    fields("msl", "sp", hours=range(200)).to_netcdf("in.nc")
    words = ["dataset", "create", "in.nc", "--output"]
    tl.run(*words, "whole.zarr", "--jobs=1", build=tl.PLAIN)

    def interrupt(output):
        process = tl.start(*words, output, "--jobs=2", build=tl.PLAIN)
        while not Path(f".{output}.part/data/3.0.0.0").exists() and process.poll() is None:
            time.sleep(0.0002)
        process.kill()
        tl.finish(process, -9)
        assert not Path(output).exists()

    interrupt("resumed.zarr")
    Path(".resumed.zarr.part/data/1.0.0.0").unlink()
    result = tl.run(*words, "resumed.zarr", "--jobs=3")
    assert 0 < result["resumed"] < 200 and "200 of 200 dates" in result["log"]
    assert content("resumed.zarr") == content("whole.zarr")
    interrupt("changed.zarr")
    other = fields("msl", "sp", hours=range(200), seed=1)
    other.to_netcdf("in.nc")
    made = Made("in.nc", output="changed.zarr", build=tl.PLAIN)
    assert made.report["resumed"] == 0 and (made["sp"] == flat(other.sp)).all()
    assert not list(Path().glob(".*part"))


def weather(latitudes, longitudes):
    """With 1 mm of rain in the mean."""
    random = np.random.default_rng(len(latitudes))
    shape = (6, len(latitudes), len(longitudes))
    scales = {
        "msl": (1e5, 1e3, "Pa"),
        "t2m": (280, 10, "K"),
        "tp": (0, 2e-3, "m"),
        "z500": (5e4, 3e3, "m2 s-2"),
    }
    return xr.Dataset(
        {
            name: (AXES, (low + width * random.random(shape)).astype("f4"), {"units": units})
            for name, (low, width, units) in scales.items()
        },
        {"time": START + np.arange(6) * 6 * HOUR, "latitude": latitudes, "longitude": longitudes},
    )


GLOBE, REGION = (
    weather(np.arange(90.0, -91, -15), np.arange(0.0, 360, 15)),
    weather(np.arange(60.0, 40, -2), np.arange(-10.0, 14, 2)),
)


def train(*words):
    return tl.run("train", *TINY, *words, "domains.a.thinning=2", build=tl.PLAIN)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("direct")
    GLOBE.to_netcdf(folder / "globe.nc")
    REGION.to_netcdf(folder / "region.nc")
    return train(f"global={folder}/globe.nc", f"domains.a.dataset={folder}/region.nc", f"output={folder}")


def test_other_orders_and_a_made_dataset_train_to_the_same_weights(base):
    west = GLOBE.assign_coords(longitude=(GLOBE.longitude + 180) % 360 - 180).sortby(
        ["longitude", "latitude"]
    )
    xr.concat([west, west.isel(longitude=[0]).assign_coords(longitude=[180.0])], "longitude").to_zarr(
        "globe.zarr"
    )
    Path("region").mkdir()
    for name, array in REGION.isel(latitude=slice(None, None, -1)).transpose("longitude", ...).items():
        array.to_netcdf(f"region/{name}.nc")
    assert tl.same_tensors(
        train("global=globe.zarr", "domains.a.dataset=region/*.nc")["checkpoint"], base["checkpoint"]
    )
    Made("globe.zarr", build=tl.PLAIN)
    assert tl.same_tensors(
        train("global=made.zarr", "domains.a.dataset=region")["checkpoint"], base["checkpoint"]
    )
    assert "computed    cos_latitude, sin_latitude" in base["log"] and "insolation" in base["log"]


def first_loss(base, *words, **options):
    result = tl.run("warmstart", base, "train={steps: 1, batch: 2}", *words, **options)
    return tl.curve(result["folder"])[0][1], result["log"]


def test_units_are_converted_to_the_models(base):
    other = REGION.astype("f8").rename(z500="gh500")
    changes = {
        "msl": (0.01, 0, "mb"),
        "t2m": (1, -273.15, "degC"),
        "tp": (1000, 0, "kg m**-2"),
        "gh500": (1 / 9.80665, 0, "gpm"),
    }
    for name, (scale, offset, units) in changes.items():
        other[name] = (other[name] * scale + offset).assign_attrs(units=units)
    other.to_netcdf("other.nc")
    loss, log = first_loss(base["checkpoint"], "domains.a.dataset=other.nc", build=tl.PLAIN)
    assert loss == pytest.approx(first_loss(base["checkpoint"], build=tl.PLAIN)[0], rel=1e-5)
    assert "converted   msl from mb to Pa" in log


def test_a_model_without_units_takes_those_that_fit_its_statistics(odd):
    other = tl.copy_dataset(tl.ODD / "regional.zarr", "other.zarr")
    index = other.attrs["variables"].index("2t")
    other["data"][:, index] -= 273.15
    other["mean"][index] -= 273.15
    # The numbers of tp stay, as for a model that was trained on millimetres.
    other.attrs["variables_metadata"] = {"2t": {"units": "degC"}, "tp": {"units": "mm"}}
    loss, log = first_loss(*odd, "domains.sea.dataset=other.zarr", build=tl.PLAIN)
    assert (
        loss == pytest.approx(first_loss(*odd, build=tl.PLAIN)[0], rel=1e-4) and log.count("converted") == 1
    )


def test_hourly_sums_of_era5_are_not_taken_for_six_hourly_ones(base):
    REGION.assign(tp=REGION.tp.assign_attrs(GRIB_stepType="accum")).to_netcdf("era5.nc")
    assert "--accumulated-over" in Made("era5.nc", build=tl.PLAIN).report["log"]
    for path in ("era5.nc", "made.zarr"):
        found = tl.refused("warmstart", base["checkpoint"], f"domains.a.dataset={path}", build=tl.PLAIN)
        assert "does not say over which period tp" in found and "data.accumulated_over" in found


def test_the_z_of_a_pressure_level_is_not_that_of_the_ground():
    GLOBE.assign(z=GLOBE.z500.expand_dims(level=[500])).drop_vars("z500").to_netcdf("level.nc")
    GLOBE.assign(z=GLOBE.z500[0].drop_vars("time")).to_netcdf("both.nc")
    model = tl.run("train", "global=both.nc", *TINY, build=tl.PLAIN)["checkpoint"]
    assert "that the model needs: z;" in tl.refused("warmstart", model, "global=level.nc", build=tl.PLAIN)


def test_a_pair_of_analyses_and_a_forecast_file_open(base):
    REGION.isel(time=[0, 1]).to_netcdf("pair.nc")
    assert tl.run("inspect", "pair.nc", build=tl.PLAIN)["frequency"] == "6h"
    for words in ([], ["--region-only"]):
        written = tl.forecast(base["checkpoint"], *words, date="2020-01-01T06", steps=2, build=tl.PLAIN)
        place = written["latitude"].flat[7], written["longitude"].flat[7]
        assert value("forecast.nc", "z_500", place, "--date=2020-01-01T18")["value"] == pytest.approx(
            written["z_500"][1].flat[7]
        )
        Path("forecast.nc").unlink()


def test_recipes_as_editors_save_them():
    GLOBE.to_netcdf("in.nc")
    clean = "global: in.nc\nsplit:\n  train: [2020-01-01T00:00:00, 2020-01-02]\n"
    clean += "train:\n  steps: 0\n  lr: 0.001\n  batch: 2\n"
    messy = clean.replace("01T00:00:00", "01 00:00").replace("2020-01-02", "20200102")
    messy = messy.replace("steps: 0", 'steps: "0"').replace("0.001", "'1e-3'").replace("\n", "\r\n")
    Path("clean.yaml").write_text(clean)
    Path("messy.yaml").write_bytes(b"\xef\xbb\xbf" + messy.encode())
    recipes = [
        Path(tl.run("train", name, *TINY[:2], build=tl.PLAIN)["folder"], "recipe.yaml").read_text()
        for name in ("clean.yaml", "messy.yaml")
    ]
    assert recipes[0] == recipes[1] and "2020-01-02T23:59:59" in recipes[0]

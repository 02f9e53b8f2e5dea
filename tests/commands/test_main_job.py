"""Warm starts and forecasts of real checkpoints."""

import hashlib
import json
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import tl
import zarr
from faults import era5


def msl(result):
    return {s["area"]: s for s in result["validation"]["scores"] if s["variable"] == "msl"}


def stretched(generation, file="last.ckpt"):
    data = tl.shared("anemoi/data")
    return [
        data.parent / generation / file,
        f"global={data}/global.zarr",
        f"domains.x.dataset={data}/regional.zarr",
    ]


def test_europe_in_the_era5_base_reaches_its_scores():
    result = tl.run("warmstart", *era5(), build=tl.PLAIN)
    scores = msl(result)
    assert result["step"] == 150 and result["validation"]["forecasts"] == 110
    assert scores["europe"]["rmse"] <= 132.6 and scores["outside"]["rmse"] <= 117.8 * 1.015
    assert scores["europe"]["persistence"] == pytest.approx(283.7, abs=0.2)
    assert scores["outside"]["persistence"] == pytest.approx(262.9, abs=0.2)
    graph = tl.run("inspect", result["checkpoint"])["graph"]
    assert (graph["points"], graph["regional_points"], graph["mesh_nodes"]) == (2913, 345, 715)


def test_remapping_keeps_the_skill_of_the_base_outside_the_region():
    assert msl(tl.run("warmstart", *era5("train.steps=0"), build=tl.PLAIN))["outside"]["rmse"] < 117.8 * 1.015


@pytest.mark.parametrize("generation", ["2025-02", "2026-08"])
def test_a_forecast_file_has_anemois_physical_values(generation):
    expected = np.load(tl.shared(f"anemoi/{generation}/expected.npz"))
    names = zarr.open_group(str(tl.shared("anemoi/data/global.zarr")), mode="r").attrs["variables"]
    found = tl.forecast(*stretched(generation, "inference-last.ckpt"), date="2020-06-02T00", steps=3)
    for column, index in enumerate(expected["idx_data_output_full"]):
        error = (found[names[index]] - expected["rollout_phys"][:, 1, :, column]) * expected["norm_mul"][
            index
        ]
        assert np.abs(error).max() < 1e-4
    with netCDF4.Dataset("forecast.nc") as file:
        assert file["2t"].dimensions[0] == "time"
        times = netCDF4.num2date(file["time"][:], file["time"].units)
        assert [time.isoformat() for time in times] == [f"2020-06-02T{hour:02}:00:00" for hour in (6, 12, 18)]
    region = tl.forecast(*stretched(generation), "--region-only", date="2020-06-02", steps=3)
    assert region["latitude"].shape == (20, 24)
    assert np.array_equal(region["tp"].reshape(3, -1), found["tp"][:, :480])


def test_every_tensor_of_the_file_is_in_the_account():
    checkpoint, *data = stretched("2025-02")
    result = tl.run("warmstart", checkpoint, *data, "domains.x.thinning=2", "train.steps=0")
    account = json.loads(Path(result["folder"], "tensors.json").read_text())
    keys = json.loads((checkpoint.parent / "keys.json").read_text())
    listed = sorted(entry.get("source", entry["name"]) for entry in account if entry["name"] != "optimiser")
    assert listed == sorted(keys["state_dict"])
    assert {e["name"] for e in account if e["status"] == "remapped"} >= {"learned.points", "learned.decoder"}
    assert "learned.points: " in result["log"]
    assert result["parent"]["sha256"] == hashlib.sha256(checkpoint.read_bytes()).hexdigest()


@pytest.mark.cold
def test_a_transfer_takes_about_one_copy_of_the_weights(small):
    peaks = []
    for channels in (16, 512):
        shape = f"model={{channels: {channels}, layers: 8}}"
        base = tl.run("train", *small, shape, "split=null", "train.steps=0", build=tl.PLAIN)["checkpoint"]
        moved = tl.run("warmstart", base, "domains.alps.thinning=2", "train.steps=0", build=tl.PLAIN)
        peaks.append(moved["peak_bytes"])
    assert 0.5 < (peaks[1] - peaks[0]) / Path(base).stat().st_size < 1.2


def test_step_zero_forecasts_as_the_base_does(odd):
    saved = tl.run("warmstart", *odd, "train.steps=0")
    assert saved["tensors"]["remapped"] == 0
    base, copy = (
        tl.forecast(*odd, date="2020010112", steps=2),
        tl.forecast(saved["folder"], date="2020010112", steps=2),
    )
    assert all(np.array_equal(base[name], copy[name]) for name in base)


def test_points_in_another_order_permute_the_forecast(odd):
    order = np.random.default_rng(0).permutation(544)
    tl.select(tl.ODD / "global.zarr", "shuffled.zarr", points=order)
    base, other = (
        tl.forecast(*odd, date="2020010112"),
        tl.forecast(*odd, "global=shuffled.zarr", date="2020010112"),
    )
    one, two = (np.lexsort((f["longitude"], f["latitude"])) for f in (base, other))
    assert not np.array_equal(one, two)
    assert np.allclose(base["2t"][:, one], other["2t"][:, two], atol=1e-5)


def test_a_saved_graph_gives_what_building_it_does():
    checkpoint, *data = stretched("2026-08")
    own = tl.run("warmstart", checkpoint, *data, "train.steps=2")
    saved = tl.run(
        "warmstart", checkpoint, *data, "train.steps=2", f"graph.file={checkpoint.parent}/graph.pt"
    )
    assert saved["loss"] == pytest.approx(own["loss"], rel=1e-6)
    # The older graph has directions that are a quarter turn from this model's.
    older = tl.run(
        "warmstart", checkpoint, *data, "train.steps=0", f"graph.file={tl.shared('anemoi/2025-02/graph.pt')}"
    )
    processor = tl.run("inspect", older["checkpoint"])["graph"]["processor"]
    assert processor == {"edges": 1512, "directions": "current"}


@pytest.mark.parametrize("file", ["checkpoint.ckpt", "ensemble.ckpt"])
def test_met_norways_model_without_learned_channels_trains_on_a_new_grid(planet, file):
    checkpoint = tl.shared("data/met-norway") / file
    variables = tl.run("inspect", checkpoint)["variables"]
    mean, stdev = (np.array([v[key] for v in variables]) for key in ("mean", "stdev"))
    for name in ("global.zarr", "region.zarr"):
        dataset = tl.select(planet / name, name, dates=slice(4), variables=[0] * len(variables))
        noise = np.random.default_rng(1).normal(size=dataset["data"].shape)
        data = mean[:, None, None] + stdev[:, None, None] * noise
        land = [v["name"] for v in variables].index("lsm")
        data[:, land] = data[:, land].clip(0, 1)
        dataset["data"][:], dataset["mean"][:], dataset["stdev"][:] = data, mean, stdev
        dataset["minimum"][:], dataset["maximum"][:] = data.min((0, 2, 3)), data.max((0, 2, 3))
        dataset.attrs.update(variables=[v["name"] for v in variables], variables_metadata={})
    settings = ["global=global.zarr", "domains.x.dataset=region.zarr", "train={steps: 2, batch: 1}"]
    if file == "ensemble.ckpt":
        settings += ["ensemble.members=2", "loss.function=crps", "split={train: null, validate: null}"]
        settings += ["graph.mesh_level=1", "domains.x.mesh_level=2"]
    result = tl.run(
        "warmstart", checkpoint, *settings, build=tl.PLAIN if "ensemble" in file else tl.SANITIZED
    )
    assert len(variables) == 101 and np.isfinite(result["loss"])
    assert result["tensors"]["new"] == 0 and not tl.tensors(result["checkpoint"], "model.learned")


def test_a_model_from_scratch_learns_the_simulated_planet(small):
    result = tl.run(
        "train", *small, "train.steps=300", "train.lr=1e-2", "loss.weights={tp: 0.01, 2t: 10}", build=tl.PLAIN
    )
    scores = {s["area"]: s for s in result["validation"]["scores"] if s["variable"] == "2t"}
    assert all(scores[area]["rmse"] < 0.7 * scores[area]["persistence"] for area in ("alps", "outside"))
    assert tl.forecast(result["checkpoint"], date="2001-01-07", steps=4)["tp"].min() >= 0


def test_the_simulator_has_moving_weather_and_finer_terrain_in_the_region():
    tl.run("dataset", "simulate", "--output", ".", "--days", 2, "--grid", 24)
    globe, region = (zarr.open_group(name, mode="r") for name in ("global.zarr", "region.zarr"))
    assert "imulated" in globe.attrs["description"]
    msl, z = (globe.attrs["variables"].index(name) for name in ("msl", "z"))
    pressure = globe["data"][:, msl, 0]
    change = np.sqrt(((pressure[1:] - pressure[0]) ** 2).mean(axis=1))
    assert 50 < change[0] < 500 and np.all(np.diff(change[:5]) > 0)
    assert globe["stdev"][msl] == pytest.approx(pressure.astype(float).std())
    near = (np.abs(globe["latitudes"][:] - 47) < 12) & (globe["longitudes"][:] < 26)
    assert region["data"][0, z].max() > 1.3 * globe["data"][0, z, 0][near].max()


def test_bf16_trains_like_fp32(small):
    full, half = (tl.run("train", *small, f"precision={precision}")["loss"] for precision in ("fp32", "bf16"))
    assert half != full and half == pytest.approx(full, rel=0.02)


def test_the_resolved_recipe_repeats_the_run(small):
    first = tl.run("train", *small, "loss.weights={t: 3, msl: 2}", "domains.alps.min_distance_km=auto")
    assert tl.same_tensors(
        first["checkpoint"], tl.run("train", f"{first['folder']}/recipe.yaml")["checkpoint"]
    )
    weights = {v["name"]: v["loss_weight"] for v in tl.run("inspect", first["folder"])["variables"]}
    assert (weights["msl"], weights["t_850"], weights["z_500"]) == (2, 2.55, 0.5)


@pytest.mark.parametrize(
    "command", ["warmstart", "train", "fork", "forecast", "inspect", "dataset", "sync", "graph", "plan"]
)
def test_help_version_and_usage(command):
    assert f"usage: tl-{command}" in tl.finish(tl.start(command, "--help", build=tl.PLAIN))[0]
    assert tl.run(command, "--version", build=tl.PLAIN)["version"]
    out, _ = tl.finish(tl.start(command, "--jsno", "--json", build=tl.PLAIN), 2)
    assert "did you mean --json" in json.loads(out)["error"]


def test_the_manual_lists_every_setting():
    manual = (tl.ROOT / "docs" / "recipe.md").read_text()
    listed = tl.finish(tl.start("train", "--help"))[0].split("defaults:\n")[1].splitlines()
    assert len(listed) > 50
    assert [key for line in listed if f"`{(key := line.split()[0])}`" not in manual] == []

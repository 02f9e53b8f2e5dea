"""Limited-area models: their graphs, their boundary, and moves to and from them."""

import json
import zipfile
from pathlib import Path

import eccodes
import netCDF4
import numpy as np
import pytest
import tl
import zarr
from anemoi_files import TRAINING, Case
from test_gpu import BUILT, assert_same_training, gpu

FAST = {"build": tl.PLAIN}
LIMITED = ["graph.limited_area=true", "domains.alps.boundary_km=900"]
FIXTURE = tl.ROOT / "tests" / "data" / "limited"
START = "2001-01-07T06"


@pytest.fixture(scope="module")
def models(small, tmp_path_factory):
    """A global model, and a limited-area model that is warm-started from it."""
    output = f"output={tmp_path_factory.mktemp('limited')}"
    globe = tl.run("train", small[0], *small[2:], output, "train.steps=2", **FAST)
    words = [globe["checkpoint"], small[1], *small[4:], *LIMITED, output]
    return globe, tl.run("warmstart", *words, "train={steps: 2, rollout: 2, lora_rank: 2}")


def forecast(run, *words, steps=3, **options):
    return tl.forecast(run["checkpoint"], *words, date=START, steps=steps, **{**FAST, **options})["2t"]


def mask_of(run):
    return tl.tensors(run["checkpoint"])["graph.output_mask"].astype(bool)


@pytest.mark.parametrize("ranks", [1, 2])
def test_gradients_through_a_rollout_are_anemois_under_any_mask(ranks):
    expected = np.load(FIXTURE / "expected.npz")
    assert not expected["cutout_mask"][:221].all() and expected["cutout_mask"][221:].any()
    first, last = expected["loss_dates"]
    words = [f"global={tl.ODD}/global.zarr", f"domains.region.dataset={tl.ODD}/regional.zarr"]
    words += [f"split={{train: [{first}, {last}], validate: null}}", f"parallel.shards={ranks}"]
    words += ["train={steps: 1, batch: 1, rollout: 3, tile: 50}"]
    run = tl.run("warmstart", FIXTURE / TRAINING, *words, ranks=ranks, **FAST)
    assert run["loss"] == pytest.approx(expected["loss"], rel=1e-4)

    # After one step, AdamW's mean is a tenth of the gradient. That of a key's bias is only rounding.
    means = tl.tensors(run["checkpoint"], "optimiser.mean.")
    names = {
        key.replace("grad/model.model.", "optimiser.mean.").replace("coder.0.", "coder."): key
        for key in expected
    }
    compared = [name for name in means if name in names and "lin_key.bias" not in name]
    assert len(compared) > 50
    for name in compared:
        theirs = expected[names[name]]
        assert np.abs(10 * means[name] - theirs).max() <= 1e-4 * np.abs(theirs).max(), name


def test_a_graph_from_scratch_is_anemois():
    case = Case("0.8-lam_rollout")
    graph = "graph={limited_area: true, encoder_cutoff: 0.6, encoder_neighbours: 64}"
    words = [*case.data, graph, "domains.region.mesh_level=4", "--compare", case.folder / TRAINING]
    comparison = tl.run("graph", *words, **FAST)["graphs"][0]["comparison"]
    assert comparison["same"] and comparison["points"]["kept"] == 512


def test_only_the_area_is_forecast_and_validated(models):
    _, limited = models
    mask = mask_of(limited)
    assert mask[:99].all() and not mask[99:].any() and len(mask) > 99
    assert {score["area"] for score in limited["validation"]["scores"]} == {"alps"}
    assert (np.isfinite(forecast(limited)) == mask).all()

    tl.run("forecast", limited["checkpoint"], "--date", START, "--output", "forecast.grib2", **FAST)
    with open("forecast.grib2", "rb") as file:
        sizes = set()
        while message := eccodes.codes_grib_new_from_file(file):
            sizes.add(eccodes.codes_get(message, "numberOfDataPoints"))
            eccodes.codes_release(message)
    assert sizes == {99}


def test_the_boundary_comes_from_files_or_from_a_model_alongside(models):
    globe, limited = models
    inside = mask_of(limited)
    analysed = forecast(limited)[:, inside]
    alongside = forecast(limited, "--boundary", globe["checkpoint"])[:, inside]
    with netCDF4.Dataset("forecast.nc") as file:
        assert file.boundary == globe["checkpoint"]
    assert (alongside[0] == analysed[0]).all() and np.abs(alongside[2] - analysed[2]).max() > 1e-3

    # A later forecast in the same folder must not be used.
    words = [globe["checkpoint"], "--date", f"{START},2001-01-07T12", "--steps", 2, "--output"]
    tl.run("forecast", *words, "netcdf/{date}.nc", **FAST)
    tl.run("forecast", *words, "grib/{date}.grib2", **FAST)
    assert np.allclose(forecast(limited, "--boundary", "netcdf")[:, inside], alongside, rtol=0, atol=1e-4)
    from_grib = forecast(limited, "--boundary", "grib/{date}.grib2", build=tl.SANITIZED)[:, inside]
    assert np.allclose(from_grib, alongside, rtol=0, atol=1e-3)

    words = [limited["checkpoint"], "--output", "refused.nc", "--boundary", "netcdf", "--date"]
    assert "give a longer forecast" in tl.refused("forecast", *words, START, "--steps", 4, **FAST)
    assert "start after 2001-01-07T00" in tl.refused("forecast", *words, "2001-01-07T00", **FAST)


def test_a_boundary_is_refused_where_it_is_missing(models):
    _, limited = models
    options = ["--date", "2001-01-08T12", "--steps", 4, "--output", "refused.nc"]
    assert "needs its boundary at 2001-01-09T00" in tl.refused(
        "forecast", limited["checkpoint"], *options, **FAST
    )

    tl.run("forecast", limited["checkpoint"], "--date", START, "--region-only", "--output", "own.nc", **FAST)
    words = [limited["checkpoint"], "--date", START, "--output", "refused.nc", "--boundary", "own.nc"]
    assert "short of the boundary" in tl.refused("forecast", *words, **FAST)
    assert not Path("refused.nc").exists()


def test_verification_scores_the_area_and_names_the_boundary(models, small):
    globe, limited = models
    words = [globe["checkpoint"], limited["checkpoint"], small[4], "--steps", 2, "--variables", "2t"]
    analysed = tl.run("verify", *words, **FAST)
    assert {row["area"] for row in analysed["scores"]} == {"alps"} and "flatters" in analysed["log"]
    assert [model.get("boundary") for model in analysed["models"]] == [None, "analyses"]
    assert "flatters it" in Path(analysed["report"]).read_text()

    driven = tl.run("verify", *words, "--boundary", globe["checkpoint"], "--output", "driven", **FAST)
    tl.run("verify", *words, "--boundary", globe["checkpoint"], "--output", "sanitized")
    assert driven["models"][1]["boundary"] == globe["checkpoint"] and "flatters" not in driven["log"]
    changed = {a["lead_hours"] for a, b in zip(analysed["scores"], driven["scores"], strict=True) if a != b}
    assert changed == {12}


def test_a_limited_area_moves_back_and_its_rows_follow_their_places(models, planet):
    _, limited = models
    stretched = tl.run(
        "warmstart", limited["checkpoint"], "graph.limited_area=false", "train.steps=0", **FAST
    )
    before, after = tl.tensors(limited["checkpoint"]), tl.tensors(stretched["checkpoint"])
    assert "graph.output_mask" not in after and after["graph.weights"][99:].sum() == pytest.approx(0.75)
    assert (after["model.learned.points"][:99] == before["model.learned.points"][:99]).all()

    words = [limited["checkpoint"], "domains=null", "train.steps=0"]
    globe = tl.run("warmstart", *words, "graph.limited_area=false", **FAST)
    points = zarr.open_group(str(planet / "global.zarr"), mode="r")["latitudes"].size
    assert len(tl.tensors(globe["checkpoint"])["graph.points"]) == points


def test_a_rim_is_the_boundary_of_an_ensemble_without_global_data(small):
    words = [*small[1:3], *small[4:], "graph.limited_area=true", "domains.alps.rim=2", "ensemble.members=2"]
    run = tl.run("train", *words, "train={steps: 2, rollout: 2}", **FAST)
    assert mask_of(run).sum() == 5 * 7
    assert np.isfinite(forecast(run, "--region-only", "--members", 2)).sum() == 3 * 2 * 5 * 7


def test_an_export_has_the_mask_and_imports_as_the_same_model(models, small):
    _, limited = models
    tl.run("export", limited["checkpoint"], "--output", "exported.ckpt", **FAST)
    with zipfile.ZipFile("exported.ckpt") as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".json"))
        path = json.loads(archive.read(name))["supporting_arrays_paths"]["data"]["output_mask"]["path"]
        assert (np.frombuffer(archive.read(path), bool) == mask_of(limited)).all()

    again = forecast({"checkpoint": "exported.ckpt"}, *small[:2])
    assert np.allclose(again, forecast(limited), rtol=0, atol=1e-4, equal_nan=True)
    assert "cannot_rebuild" not in json.dumps(tl.run("inspect", "exported.ckpt", **FAST))


@pytest.mark.skipif(not (BUILT / "compiler.txt").exists(), reason="the build found no headers of CUDA")
def test_a_gpu_gives_the_same_rollouts(models, small):
    globe, limited = models
    words = [limited["checkpoint"], small[4], "precision=fp32", "train={steps: 1, batch: 1, rollout: 3}"]
    ours, theirs = tl.run("warmstart", *words, "device=cuda", **gpu()), tl.run("warmstart", *words, **FAST)
    assert_same_training(ours, theirs)

    driven = ["precision=fp32", "--boundary", globe["checkpoint"]]
    on_gpu = forecast(limited, *driven, "device=cuda", **gpu())
    assert np.allclose(on_gpu, forecast(limited, *driven), rtol=0, atol=1e-3, equal_nan=True)

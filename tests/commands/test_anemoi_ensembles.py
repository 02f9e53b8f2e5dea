"""What the ensembles of 2025 and early 2026 have: the reference field as an input, injected noise, and
matrices from files. tests/unit/test_parity.c compares their gradients with Anemoi's."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tl
from anemoi_files import INFERENCE, TRAINING, Case

FAST = {"build": tl.PLAIN}
CASES = tl.ROOT / "tests" / "data" / "ensembles"
DATA, DATE = f"global={tl.ODD}/global.zarr", "2020-01-01T06"
BRIEF = ["split={train: null, validate: null}", "train={batch: 1, rollout: 2, steps: 2, lr: 1e-3, warmup: 0}"]


def checkpoint_of(name):
    return next((CASES / name).glob("*.ckpt"))


def members(checkpoint, *words):
    return tl.forecast(checkpoint, DATA, "--members=2", *words, date=DATE, steps=2, **FAST)["2t"]


def converted(name, *words):
    return tl.run("warmstart", checkpoint_of(name), DATA, *BRIEF, *words, "train.steps=0", **FAST)


def assert_close(found, expected):
    assert abs(found - expected).max() < 1e-4 * expected.std()


@pytest.mark.parametrize("name", ["projected", "injected"])
def test_shards_change_no_gradient(name):
    words = [checkpoint_of(name), DATA, *BRIEF, "train.tile=100"]
    one = tl.run("warmstart", *words, **(FAST if name == "injected" else {}))
    two = tl.run("warmstart", *words, "parallel.shards=2", ranks=2, **FAST)
    for key in ("train_multi_dataset_loss_step", "gradient_norm"):
        expected = np.array(tl.curve(one["folder"], key))
        assert np.array(tl.curve(two["folder"], key)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["projected", "injected"])
def test_an_export_comes_back_with_the_same_members(name):
    tl.run(
        "export", checkpoint_of(name), DATA, "--output", "model.ckpt", **(FAST if name != "projected" else {})
    )
    assert_close(members("model.ckpt"), members(checkpoint_of(name)))


def test_anemoi_training_gets_only_what_it_can_build():
    words = [DATA, "--training", "--output", "more.ckpt"]
    assert "ensemble.reference_input=false" in tl.refused(
        "export", checkpoint_of("projected"), *words, **FAST
    )
    assert tl.run(
        "export", converted("projected", "ensemble.reference_input=false")["folder"], *words, **FAST
    )


def test_an_untruncated_reference_is_the_latest_state():
    base = checkpoint_of("noiseless")
    expected = tl.forecast(base, DATA, date=DATE, steps=2, **FAST)["2t"]
    tl.run("export", base, DATA, "--output", "model.ckpt", **FAST)
    for model in ("model.ckpt", converted("noiseless", "ensemble.reference_input=false")["checkpoint"]):
        assert_close(tl.forecast(model, DATA, date=DATE, steps=2, **FAST)["2t"], expected)


def test_new_options_leave_a_deterministic_base_as_it_is():
    base = tl.ROOT / "tests" / "data" / "silu" / INFERENCE
    options = "ensemble={members: 2, noise: injection, noise_grid: o2, reference_input: true}"
    start = tl.run("warmstart", base, DATA, *BRIEF, options, "train.steps=0", **FAST)
    expected = tl.forecast(base, DATA, date=DATE, steps=2, **FAST)["2t"]
    assert_close(members(start["checkpoint"]), expected[:, None])
    assert "differs from the checkpoint's" in tl.refused(
        "warmstart", start["checkpoint"], "ensemble.noise=conditioning", status=2, **FAST
    )


def test_another_mesh_keeps_the_truncation_and_the_field_of_noise():
    own = tl.tensors(converted("projected")["checkpoint"])
    moved = converted("projected", "graph.mesh=icosahedron", "graph.mesh_level=2", "variables.drop=[t_850]")
    other = tl.tensors(moved["checkpoint"])
    assert len(other["graph.mesh"]) == 162 and np.array_equal(
        own["graph.up.features"], other["graph.up.features"]
    )
    assert set(other["graph.noise.source"]) == set(own["graph.noise.source"])

    # Two states of six inputs come before the reference, whose first variable is the dropped one.
    name = "model.encoder.emb_nodes_src.weight"
    assert np.array_equal(other[name][:, 10:], own[name][:, 13:])


def test_a_training_checkpoint_finds_its_files_in_any_format():
    case = Case("0.15-truncated")
    shutil.copyfile(case.folder / TRAINING, TRAINING)
    message = tl.refused("forecast", TRAINING, *case.data, *case.forecast_options, **FAST)
    assert (
        "truncation_down_file_path is down.npz, which is not found" in message and "TL_MATRIX_PATH" in message
    )

    Path("matrices").mkdir()
    shutil.copyfile(case.folder / "up.npz", "up.npz")
    down = dict(np.load(case.folder / "down.npz"))
    rows = np.repeat(np.arange(down["shape"][0]), np.diff(down["indptr"]))
    arrays = {"format": "coo", "shape": down["shape"], "row": rows[::-1], "col": down["indices"][::-1]}
    np.savez("matrices/down.npz", **arrays, data=down["data"][::-1])
    found = tl.forecast(
        TRAINING, *case.data, date=str(case.expected["start"]), env={"TL_MATRIX_PATH": "no:matrices"}
    )
    for i, name in enumerate(case.expected["variables"]):
        assert (
            abs(found[name].ravel() - case.expected["forecast"][:, i]).max()
            < 2e-4 * case.expected["stdev"][i]
        )

    for change, cause in [
        ({"format": "dia"}, "not in coordinates"),
        ({"shape": [88, 1601]}, "from 1601 to 88 nodes"),
        ({"shape": [8, 1600]}, "is damaged"),
        ({"data": down["data"].astype(">f8")}, "does not hold little-endian numbers"),
    ]:
        np.savez("down.npz", **{**arrays, "data": down["data"], **change})
        assert cause in tl.refused("inspect", TRAINING, **FAST)

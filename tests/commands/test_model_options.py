"""The layers and losses that a recipe can choose: they train, resume, shard, and survive an export."""

import json
import shutil
import zlib

import numpy as np
import pytest
import tl
import yaml
import zarr
from anemoi_files import INFERENCE, edited, pickled, repack
from safetensors.numpy import save_file

FAST = {"build": tl.PLAIN}
DATE = "2001-01-07T06"
TUNING = ["split.train=[2001-01-01,2001-01-06]", "train={steps: 2, batch: 1}"]
LOSS = "config/training/training_loss/datasets/data"
KERNELS = "config/model/processor/layer_kernels"
RMS_NORM = {"_target_": "torch.nn.RMSNorm"}
GATED, SILU = (tl.ROOT / "tests" / "data" / name / INFERENCE for name in ("gated", "silu"))
GNN = ["model={mappers: gnn, processor: gnn, layers: 3}"]
FORMULAS = ["model={mlp: swiglu, norm: rms_norm, qk_norm: rms_norm}", "loss={function: huber, delta: 0.5}"]


def description_of(checkpoint):
    with tl.safe_open(checkpoint, "np") as file:
        return json.loads(file.metadata()["tlkit"])


def loss_of(run):
    """The name of a run's loss unless it is the usual one, and its delta."""
    description = description_of(run["checkpoint"])
    return description["model"].get("loss"), description["recipe"]["loss.delta"]


def with_description(checkpoint, description):
    with tl.safe_open(checkpoint, "np") as file:
        checksums = json.loads(file.metadata()["crc32"])
    text = json.dumps(description)
    checksums["tlkit"] = f"{zlib.crc32(text.encode()):08x}"
    save_file(tl.tensors(checkpoint), "edited.safetensors", {"tlkit": text, "crc32": json.dumps(checksums)})
    return "edited.safetensors"


@pytest.fixture(scope="module")
def formulas(small, tmp_path_factory):
    words = [*small, *FORMULAS, "train={checkpoint_every: 1, keep_last: 9}"]
    return tl.run("train", *words, cwd=tmp_path_factory.mktemp("formulas"))


@pytest.fixture(scope="module")
def plain(small, tmp_path_factory):
    return tl.run("train", *small, "model.qk_norm=yes", cwd=tmp_path_factory.mktemp("plain"), **FAST)


@pytest.mark.parametrize(
    "settings",
    [
        ["model.activation=silu"],
        ["model.mlp=swiglu", "train.lora_rank=2"],
        ["model.mlp=geglu", "ensemble.members=2"],
        ["model.mlp=reglu", "model={processor: transformer, window: 9}"],
        ["model.mlp=glu", "precision=bf16"],
        ["model={norm: rms_norm, qk_norm: rms_norm}"],
        [*GNN, "train.lora_rank=2"],
        [*GNN, "model={mlp: geglu, gnn_mlp_ratio: 2, gnn_extra_layers: 1}", "ensemble.members=2"],
        ["model={mappers: gnn, processor: transformer, window: 9}", "precision=bf16"],
        ["model={processor: gnn, edge_pre_mlp: true, mlp: glu, activation: silu}"],
        ["loss.function=huber"],
        ["loss.function=mae"],
        ["loss.function=rmse"],
    ],
    ids=" ".join,
)
def test_each_trains_from_scratch_and_is_the_same_model_after_an_export(small, settings):
    run = tl.run("train", *small, *settings, "train.steps=12", **FAST)
    validations = tl.curve(run["folder"], "val_multi_dataset_loss_epoch")
    assert validations[-1][1] < validations[0][1]

    tl.run("export", run["checkpoint"], "--output=model.ckpt", **FAST)
    ours, theirs = (tl.run("inspect", path, **FAST) for path in (run["checkpoint"], "model.ckpt"))
    assert theirs["model"] == ours["model"] and "cannot_train" not in theirs
    assert ours["format_version"] == 2
    expected = tl.forecast(run["checkpoint"], date=DATE, **FAST)["msl"]
    assert np.array_equal(tl.forecast("model.ckpt", *small[:2], date=DATE, **FAST)["msl"], expected)


def test_a_model_with_the_usual_options_keeps_the_first_format(plain):
    description = description_of(plain["checkpoint"])
    assert description["format_version"] == 1 and description["recipe"]["model.qk_norm"] is True
    assert description["model"]["processor"] == {"heads": 2, "hidden": 64, "learned": 2, "qk_norm": True}


def test_resuming_gives_the_same_bits(formulas):
    shutil.copytree(formulas["folder"], f"runs/{formulas['run_id']}")
    resumed = tl.run("train", "--resume", formulas["run_id"], "--step=3")
    assert resumed["step"] == 6 and tl.same_tensors(resumed["checkpoint"], formulas["checkpoint"])
    assert "loss.delta differs" in tl.refused(
        "train", "--resume", formulas["run_id"], "loss.delta=2", status=2, **FAST
    )


@pytest.mark.parametrize(
    "settings",
    [FORMULAS, ["loss.function=rmse"], GNN, ["model.edge_pre_mlp=true"]],
    ids=["formulas", "rmse", "gnn", "edge_pre_mlp"],
)
def test_two_shards_equal_one(small, settings):
    words = [*small, *settings, "train={steps: 1, warmup: 0, rollout: 2}"]
    one = tl.run("train", *words, **FAST)
    two = tl.run("train", *words, "parallel.shards=2", ranks=2, **FAST)
    assert two["loss"] == pytest.approx(one["loss"], rel=1e-5)
    assert two["validation"]["loss"] == pytest.approx(one["validation"]["loss"], rel=1e-4)

    # After one step, AdamW's mean is a tenth of the gradient.
    ours, theirs = (tl.tensors(run["checkpoint"], "optimiser.mean") for run in (two, one))
    for name, gradient in theirs.items():
        assert np.abs(ours[name] - gradient).max() <= 2e-5 * np.abs(gradient).max() + 1e-9, name


def test_a_gnn_resumes_and_moves_to_another_graph(small):
    """In bf16 and under the sanitizers, which the kernels' odd ends need."""
    settings = [*small, *GNN, "precision=bf16", "train={steps: 2, checkpoint_every: 1, keep_last: 9}"]
    run = tl.run("train", *settings, **FAST)
    expected = shutil.copy(run["checkpoint"], "unbroken.safetensors")
    resumed = tl.run("train", "--resume", run["run_id"], "--step=1", **FAST)
    assert tl.same_tensors(resumed["checkpoint"], expected)

    moved = tl.run(
        "warmstart", expected, "graph.mesh_level=2", "train.steps=0", "split.validate=null", **FAST
    )
    before, after = (tl.tensors(path) for path in (expected, moved["checkpoint"]))
    changed = {name for name in after if not np.array_equal(before[name], after[name])}
    assert changed and all("learned" in name or "graph" in name or "optimiser" in name for name in changed)
    assert np.isfinite(tl.run("warmstart", moved["checkpoint"], "train={steps: 1, batch: 1}")["loss"])


def test_validation_reports_the_chosen_loss(planet, plain):
    """Of one forecast, against the formulas on that forecast's file."""
    forecast = tl.forecast(plain["checkpoint"], date=DATE, **FAST)
    variables = {v["name"]: v for v in description_of(plain["checkpoint"])["model"]["variables"]}
    outputs = [name for name, variable in variables.items() if variable["role"] != "forcing"]
    weights = json.dumps({name: int(name == "msl") for name in outputs})

    region = zarr.open_group(str(planet / "region.zarr"), mode="r")
    date = list(region["dates"][:].astype("M8[h]")).index(np.datetime64("2001-01-07T12"))
    truth = region["data"][date, region.attrs["variables"].index("msl"), 0]
    error = np.abs(forecast["msl"].ravel()[: len(truth)] - truth) * variables["msl"]["mul"]
    delta = float(np.median(error))

    def validated(function):
        words = [f"loss={{function: {function}, delta: {delta}, weights: {weights}}}"]
        words += ["domains.alps.loss_share=1", "split.validate=[2001-01-07T00,2001-01-07T12]"]
        run = tl.run("warmstart", plain["checkpoint"], *words, "train.steps=0", **FAST)
        areas = tl.tensors(run["checkpoint"])["graph.weights"][: len(error)]
        return run["validation"]["loss"], areas / len(outputs)

    huber = np.where(error < delta, error**2 / 2, delta * (error - delta / 2))
    for function, terms in {"mse": error**2, "mae": error, "huber": huber}.items():
        found, areas = validated(function)
        assert found == pytest.approx(areas @ terms, rel=1e-3), function
    assert validated("rmse")[0] == pytest.approx(np.sqrt(areas @ error**2), rel=1e-3)


def test_auto_is_the_loss_of_the_base(formulas, small):
    started = tl.run("warmstart", formulas["checkpoint"], *TUNING, **FAST)
    forked = tl.run("fork", "--run-id", started["run_id"], **FAST)
    tl.run("export", forked["checkpoint"], "--training", "--output=more.ckpt", **FAST)
    imported = tl.run("warmstart", "more.ckpt", *small[:2], *TUNING, **FAST)
    assert [loss_of(run) for run in (started, forked, imported)] == [("huber", 0.5)] * 3
    assert "loss        huber with delta 0.5" in imported["log"]

    replaced = tl.run("warmstart", forked["checkpoint"], *TUNING, "loss.function=mse", **FAST)
    assert loss_of(tl.run("warmstart", replaced["checkpoint"], *TUNING, **FAST))[0] is None


def test_an_ensemble_of_a_gated_base_starts_as_that_base_and_learns_the_crps(small):
    base = tl.run("train", *small, "model={mlp: swiglu, qk_norm: rms_norm}", "loss.function=mae", **FAST)
    ensemble = tl.run("fork", "--run-id", base["run_id"], "ensemble.members=2", "train.steps=0", **FAST)
    assert loss_of(ensemble)[0] is None
    assert ensemble["validation"]["loss"] == pytest.approx(base["validation"]["loss"], rel=1e-4)


def test_the_rmse_goes_to_anemoi_one_sample_at_a_time(plain):
    words = ["loss.function=rmse", "train.batch=6", "--training", "--output=more.ckpt"]
    with open(tl.run("export", plain["checkpoint"], *words, **FAST)["config"]) as file:
        config = yaml.safe_load(file)
    assert (
        config["dataloader"]["batch_size"]["training"] == 1 and config["training"]["accum_grad_batches"] == 6
    )

    found = tl.run("inspect", "more.ckpt", **FAST)
    assert (found["model"]["loss"], found["recipe"]["train.batch"]) == ("rmse", 6)
    assert "cannot_train" not in found


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {
                f"{LOSS}/_target_": "anemoi.training.losses.RMSELoss",
                "config/dataloader/batch_size/training": 2,
            },
            "RMSELoss over a batch of several samples",
        ),
        ({f"{LOSS}/delta": 2}, "training_loss.delta is an unknown setting"),
        (
            {f"{LOSS}/_target_": "anemoi.training.losses.HuberLoss", f"{LOSS}/delta": 0},
            "delta is not a number",
        ),
        ({f"{LOSS}/_target_": "anemoi.training.losses.CRPS"}, "training_loss is CRPS"),
        ({f"{LOSS}/_target_": "mine.MAELoss"}, "training_loss is mine.MAELoss"),
    ],
)
def test_a_loss_that_would_differ_from_anemois_stops_training(changes, message):
    assert message in tl.run("inspect", edited(SILU, changes))["cannot_train"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config/model/processor/mlp_implementation": "kan"}, "mlp_implementation is kan"),
        ({"config/model/processor/mlp_implementation": "geglu"}, "gating is SiLU"),
        ({f"{KERNELS}/KeyNorm": {"_target_": "torch.nn.LayerNorm"}}, "KeyNorm._target_ differs"),
        ({f"{KERNELS}/KeyNorm/eps": 0.2}, "KeyNorm.eps differs"),
        ({f"{KERNELS}/LayerNorm/eps": 0.2}, "but its config has 0.2"),
        ({f"{KERNELS}/LayerNorm/elementwise_affine": False}, "elementwise_affine is false"),
        ({f"{KERNELS}/LayerNorm": {"_target_": "torch.nn.LayerNorm"}}, "is RMSNorm, which its config lacks"),
        ({"config/model/layer_kernels/processor/LayerNorm": RMS_NORM}, "processor.LayerNorm is RMSNorm"),
    ],
)
def test_layers_that_would_differ_from_anemois_are_refused(changes, message):
    assert message in tl.refused("inspect", edited(GATED, changes))


def test_modules_must_have_the_activation_and_the_eps_of_the_config():
    assert "is GELU, which its config lacks" in tl.refused(
        "inspect", repack(SILU, old=b"\nSiLU\n", new=b"\nGELU\n")
    )
    assert ".eps is 0.5" in tl.refused("inspect", repack(GATED, old=pickled(0.05), new=pickled(0.5)))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (
            "noise_injector/layer_kernels/Activation",
            {"_target_": "torch.nn.SiLU"},
            "is GELU, which its config lacks",
        ),
        ("noise_injector/layer_kernels/LayerNorm", RMS_NORM, "is LayerNorm, which its config lacks"),
        ("noise_injector/mlp_implementation", "swiglu", "mlp_implementation is an unknown setting"),
    ],
)
def test_the_layers_of_the_noise_are_those_of_its_config(path, value, message):
    ensemble = tl.ROOT / "tests" / "data" / "ens" / INFERENCE
    assert message in tl.refused("inspect", edited(ensemble, {f"config/model/{path}": value}))


def test_a_base_with_another_norm_cannot_become_an_ensemble(formulas):
    assert "the processor's norm is rms_norm" in tl.refused(
        "warmstart", formulas["checkpoint"], "ensemble.members=2"
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.mlp=geglu", "model.mlp differs from the checkpoint's"),
        ("model.qk_norm=true", "model.qk_norm differs from the checkpoint's"),
        ("model.norm=batch", "give one of: layer_norm rms_norm"),
        ("loss.function=crps", "with ensemble.members=1 the loss is mse"),
        ("loss.delta=0", "loss.delta is '0'"),
    ],
)
def test_a_bad_setting(formulas, setting, message):
    assert message in tl.refused("warmstart", formulas["checkpoint"], setting, status=2, **FAST)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda model: model.update(dropout=0.1), "the field dropout"),
        (lambda model: model["decoder"].update(window=3), "the field decoder.window"),
        (lambda model: model["variables"][0].update(transform="log"), "the field variables.transform"),
        (lambda model: model["bounds"][0].update(slope=0.1), "the field bounds.slope"),
        (lambda model: model["encoder"].update(activation="mish"), "encoder.activation is mish"),
        (lambda model: model.update(loss="spectral"), "loss is spectral"),
        (lambda model: model["encoder"].update(kind="transformer"), "encoder cannot be a transformer"),
        (lambda model: model["encoder"].update(norm_eps=-0.1), "encoder.norm_eps must be a number"),
    ],
)
def test_a_description_that_this_release_does_not_know_is_refused_by_name(plain, edit, message):
    description = description_of(plain["checkpoint"])
    edit(description["model"])
    assert message in tl.refused("inspect", with_description(plain["checkpoint"], description))

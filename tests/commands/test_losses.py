"""Combined losses, losses on spectra, tendency scalers and targets: Anemoi's numbers, and ways to train."""

import json
import lzma
import shutil

import loss_data
import numpy as np
import pytest
import tl
import yaml
import zarr
from anemoi_files import INFERENCE, edited, metadata_of

FIXTURES = tl.ROOT / "tests" / "data" / "losses"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
FAST = {"build": tl.PLAIN}
LOSS = "config/training/training_loss/datasets/data"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The datasets, and a folder for each of Anemoi's checkpoints."""
    folder = tmp_path_factory.mktemp("losses")
    loss_data.write(folder)
    for name in EXPECTED:
        (folder / name).mkdir()
        (folder / name / INFERENCE).write_bytes(lzma.decompress((FIXTURES / f"{name}.ckpt.xz").read_bytes()))
    return folder


def one_step(folder, name, *words, base=None, **options):
    words = [base or folder / name / INFERENCE, *loss_data.one_step(folder, EXPECTED[name]), *words]
    run = tl.run("warmstart", *words, **{**FAST, **options})
    return run | {"first": loss_data.first_step(run["folder"])}


def assert_anemois(run, name):
    for key in ("loss", "gradient_norm"):
        assert run["first"][key] == pytest.approx(EXPECTED[name][key], rel=2e-5), key


def parts_of(run, prefix="train_loss_parts/"):
    return {key.removeprefix(prefix): value for key, value in run["first"].items() if key.startswith(prefix)}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_combined_loss_is_anemois_before_and_after_an_export(folder, name):
    build = tl.PLAIN if name == "gaps" else tl.SANITIZED
    run = one_step(folder, name, "train.lr=0", "train.min_lr=0", "train.tile=100", build=build)
    assert_anemois(run, name)
    assert len(parts_of(run)) > 2 and sum(parts_of(run).values()) == pytest.approx(run["first"]["loss"])
    assert ("the loss weights of later ones" in run["log"]) == (name == "global")

    tl.run("export", run["checkpoint"], "--training", "--output=more.ckpt", **FAST)
    again = one_step(folder, name, base="more.ckpt")
    assert_anemois(again, name)
    assert parts_of(again) == pytest.approx(parts_of(run), rel=1e-5) and "later ones" not in again["log"]


@pytest.mark.parametrize(
    ("name", "ranks", "division"),
    [("global", 2, "parallel.shards=2"), ("stretched", 3, "parallel.member_groups=3")],
)
def test_ranks_share_the_work_of_a_sample(folder, name, ranks, division):
    assert_anemois(one_step(folder, name, division, ranks=ranks), name)


def test_validation_has_the_same_parts_as_training(folder):
    first, last = EXPECTED["global"]["dates"]
    words = [folder / "global" / INFERENCE, *loss_data.one_step(folder, EXPECTED["global"])]
    run = tl.run(
        "warmstart", *words, f"split={{train: null, validate: [{first},{last}]}}", "train.steps=0", **FAST
    )
    parts = [row["value"] for row in tl.rows(run["folder"]) if row["key"].startswith("val_loss_parts/")]
    assert len(parts) == 4 and sum(parts) == pytest.approx(EXPECTED["global"]["loss"], rel=2e-5)
    assert run["validation"]["loss"] == pytest.approx(sum(parts))


def test_the_fft_crps_of_bris_is_the_mean_over_the_low_pass_spectrum(folder):
    """Its release also writes the combination's alpha over that of each part, and sums the kernel CRPS."""
    source = folder / "stretched" / INFERENCE
    crps, spectral, _ = metadata_of(source)["config"]["training"]["training_loss"]["datasets"]["data"][
        "losses"
    ]
    bris = {"_target_": "anemoi.training.losses.AFCRPSFFTLoss", "xdim": 14, "ydim": 12, "alpha": 0.2}
    members = [
        crps | {"_target_": "anemoi.training.losses.AlmostFairKernelCRPS"},
        bris | {"scalers": spectral["scalers"][:2]},
    ]
    changes = {
        f"{LOSS}/losses": members,
        f"{LOSS}/loss_weights": [1, 0.1],
        f"{LOSS}/scalers": ["*"],
        f"{LOSS}/alpha": 1.0,
    }
    changes["provenance_training/module_versions"] = {"anemoi.training": "0.6.1"}
    run = one_step(folder, "stretched", base=edited(source, changes))

    usual = parts_of(one_step(folder, "stretched", "ensemble.alpha=1"))
    outputs = sum(v["role"] != "forcing" for v in tl.run("inspect", source, **FAST)["variables"])
    assert parts_of(run) == pytest.approx(
        {"crps": outputs * usual["crps"], "spectral_crps": usual["spectral_crps"]}
    )


def test_the_transform_follows_a_new_region_and_the_run_resumes(folder):
    loss_data.write_dataset("other.zarr", loss_data.synthetic.rotated_box(40, 20, 14, 12, 2))
    zarr.open_group("other.zarr").attrs["field_shape"] = [168]
    words = ["domains.region.dataset=other.zarr", "train.rollout=1", "train.warmup=0", "train.cosine_steps=2"]
    whole, half = (one_step(folder, "stretched", *words, f"train.steps={steps}") for steps in (2, 1))
    assert "FFT of 14x12 points" in whole["log"] and "shape" not in whole["log"]

    resumed = tl.run("train", "--resume", half["folder"], "train.steps=2", **FAST)
    assert tl.same_tensors(whole["checkpoint"], resumed["checkpoint"])
    with tl.safe_open(resumed["checkpoint"], "np") as file:
        assert json.loads(file.metadata()["tlkit"])["format_version"] == 2


def test_parts_are_inherited_until_the_recipe_names_a_function(folder):
    fewer = one_step(
        folder, "global", "loss.parts={huber: null, amse: {weight: 0}, mae: {variables: [t, '10*']}}"
    )
    assert set(parts_of(fewer)) == {"mse", "logcosh", "mae"} and "mae, of 3 of the outputs" in fewer["log"]
    assert parts_of(one_step(folder, "global", base=fewer["checkpoint"])).keys() == parts_of(fewer).keys()

    replaced = one_step(folder, "global", "loss.function=mse")
    assert not parts_of(replaced) and replaced["first"]["loss"] == pytest.approx(parts_of(fewer)["mse"] / 0.7)


def test_tendencies_are_measured_where_a_dataset_has_no_statistics_of_them(folder):
    words = [
        "loss={function: mse, tendency: variance}",
        "model={channels: 8, heads: 1, layers: 1}",
        "graph.mesh_level=1",
    ]
    words += ["train={steps: 1, batch: 1}"]
    shutil.copytree(folder / "global.zarr", "bare.zarr", ignore=shutil.ignore_patterns("*tendencies*"))
    stored, measured = (
        tl.run("train", f"global={path}", *words, **FAST) for path in (folder / "global.zarr", "bare.zarr")
    )
    assert "measured on" in measured["log"] and "measured on" not in stored["log"]
    assert measured["loss"] == pytest.approx(stored["loss"], rel=0.02)


def test_a_target_may_be_regional_and_have_gaps(folder):
    """Where it is missing, the loss on spectra is that of two fields of zeros."""
    region = tl.copy_dataset(folder / "regional.zarr", "radar.zarr")
    region.attrs["variables"] = [name.replace("cp", "radar") for name in region.attrs["variables"]]
    region["data"][:, 4, 0, :30] = np.nan
    region["data"][:, 4, 0, 30:] = region["data"][:, 9, 0, 30:]
    part = "{function: amse, variables: [tp], targets: [radar]}"
    words = ["domains.region.dataset=radar.zarr", "variables.drop=[cp]", f"loss.parts.rain={part}"]
    run = one_step(folder, "stretched", *words)
    assert "DCT of 12x14 points" in run["log"] and 0 < parts_of(run)["rain"] < np.inf
    assert "amse on a plane" in tl.refused(
        "export", run["checkpoint"], "--training", "--output=a.ckpt", "loss.parts.rain.targets=null", **FAST
    )


def test_the_export_states_the_region_and_the_mean_over_its_spectrum(folder):
    words = [folder / "stretched" / INFERENCE, *loss_data.one_step(folder, EXPECTED["stretched"])]
    with open(tl.run("export", *words, "--training", "--output=more.ckpt", **FAST)["config"]) as file:
        training = yaml.safe_load(file)["training"]
    spectral = training["training_loss"]["datasets"]["data"]["losses"][1]
    assert (spectral["x_dim"], spectral["y_dim"], spectral["subgrid"]) == (14, 12, [0, 168])
    assert training["scalers"]["datasets"]["data"]["mean_of_168"]["n_spectral_modes"] == 168


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("global", "loss.parts.amse.transform=fft", "544 points are not rows of equal length"),
        ("global", "loss.parts.spectral_crps.weight=1", "needs several members"),
        ("global", "loss.parts.mine.weight=1", "loss.parts.mine.function is not set"),
        ("global", "loss.parts.amse.wieght=1", "unknown key 'loss.parts.amse.wieght'"),
        ("global", "loss.parts.huber.targets=[cp,none]", "none, which no dataset has"),
        ("stretched", "loss.parts.spectral_crps.transform=sht", "of the whole globe without a region"),
        ("stretched", "loss.parts.spectral_crps.shape=10x10", "does not make the 168 points"),
    ],
)
def test_a_loss_that_cannot_be_taken_is_refused_with_its_key(folder, name, setting, message):
    words = [folder / name / INFERENCE, *loss_data.one_step(folder, EXPECTED[name]), setting]
    assert message in tl.refused("warmstart", *words, status=2, **FAST)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"losses/1/patch_size": [4, 4]}, "losses.1.patch_size"),
        ({"losses/1/subgrid": [14, 182]}, "other points than the whole region"),
        ({"losses/1/_target_": "anemoi.training.losses.LogSpectralDistance"}, "LogSpectralDistance"),
        ({"loss_weights": [1, -1, 2]}, "loss_weights"),
    ],
)
def test_what_tlkit_lacks_of_a_part_stops_training(folder, changes, message):
    changed = edited(
        folder / "stretched" / INFERENCE, {f"{LOSS}/{key}": value for key, value in changes.items()}
    )
    assert message in tl.run("inspect", changed, **FAST)["cannot_train"]

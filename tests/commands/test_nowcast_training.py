"""Nowcasters on the loop, recipes, checkpoints and ranks of the other models."""

import shutil
from pathlib import Path

import netCDF4
import nowcasts
import numpy as np
import pytest
import tl

pytestmark = pytest.mark.xdist_group("nowcast_training")
BRIEF = "train={steps: 4, batch: 3, lr: 3e-3, warmup: 0, validate_samples: 2}"
ADVERSARY = ["nowcast.part=vae", "vae.adversarial_start=1"]


@pytest.fixture(scope="module")
def radar(tmp_path_factory):
    return nowcasts.write_radar(tmp_path_factory.mktemp("radar") / "home.nc")


@pytest.fixture(scope="module")
def trained(radar):
    return nowcasts.train(
        radar.parent, radar, nowcasts.HELD_OUT, "vae.adversarial_start=1", build=tl.SANITIZED
    )


def tune(base, *words, **options):
    return tl.run("warmstart", base["checkpoint"], BRIEF, *words, **{"build": tl.PLAIN, **options})


def members(checkpoint, *words, **options):
    tl.run("nowcast", checkpoint, "--output=n.nc", "--members=2", *words, **{"build": tl.PLAIN, **options})
    with netCDF4.Dataset("n.nc") as file:
        return np.ma.filled(file["rain_rate"][...], np.nan)


def test_each_stage_trains_its_part_alone(radar, trained):
    vae, alignment, denoiser = (radar.parent / f"runs/{run}" for run in trained["stages"].values())
    last, first = "last.safetensors", "step-000000.safetensors"
    assert tl.same_tensors(vae / last, denoiser / last, "model.vae")
    assert tl.same_tensors(alignment / last, denoiser / last, "model.alignment")
    for run, part in [(vae, "vae"), (vae, "discriminator"), (alignment, "alignment"), (denoiser, "denoiser")]:
        assert not tl.same_tensors(run / first, run / last, f"model.{part}")
    weights = tl.curve(vae, "vae/adversarial_weight")
    assert [step for step, _ in weights] == [2, 3] and all(0 < weight <= 5000 for _, weight in weights)
    parts = tl.run("inspect", denoiser)["nowcaster"]["parts"]
    assert all(parts[name]["usable"] for name in ("vae", "denoiser", "alignment.intensity"))


@pytest.mark.parametrize("part", [ADVERSARY, ["train.average=0.5"]])
def test_a_resumed_run_is_the_same_bit_for_bit(trained, part):
    """It starts with empty caches, where the first run had filled them."""
    whole = tune(trained, *part, "train.checkpoint_every=2")
    shutil.copy(whole["checkpoint"], "whole.safetensors")
    tl.run("train", "--resume", whole["run_id"], "--step=2", build=tl.PLAIN)
    assert tl.same_tensors("whole.safetensors", whole["checkpoint"])
    assert [step for step, _ in tl.curve(whole["folder"])] == [1, 2, 3, 4]


@pytest.mark.parametrize("part", [ADVERSARY, ["nowcast.part=denoiser"]])
def test_ranks_and_tiles_change_only_the_rounding(trained, part):
    runs = [
        tune(trained, *part, nowcasts.HELD_OUT, *more, ranks=n)
        for n, more in [(1, []), (2, ["train.tile=1"])]
    ]
    for key in ["train_multi_dataset_loss_step", "gradient_norm", "val_multi_dataset_loss_epoch"]:
        np.testing.assert_allclose(*(tl.curve(run["folder"], key) for run in runs), rtol=2e-3)


def test_it_moves_to_other_networks_whose_batches_alternate(radar, trained):
    nowcasts.write_radar("fine.nc", rows=40, columns=44, km=1, seed=1)
    both = [f"domains.home={{dataset: {radar}, weight: 1}}", "domains.away={dataset: fine.nc, weight: 1}"]
    fork = tl.run(
        "fork", "--run-id", trained["run_id"], "--search", radar.parent / "runs", *both, "train.steps=4"
    )
    assert "away: rain_rate, 20 x 22 pixels of 2 km" in fork["log"] and "the denoiser alone" in fork["log"]
    assert [step for step, _ in tl.curve(fork["folder"], "train_loss/away")] == [2, 4]
    assert fork["tensors"]["new"] == 0 and fork["parent"]["run_id"] == trained["run_id"]
    assert members(fork["checkpoint"], "--domain=away").shape == (2, 2, 20, 22)


def test_windows_span_no_gap_and_events_are_held_out_whole(trained):
    # Of a day's 8 frames, 5 start a window of 4. Without the third, 2 do.
    nowcasts.write_radar("gap.nc", missing=[(0, 2)])
    result = tune(trained, "domains.home.dataset=gap.nc", "split.validate=[2020-06-03T13:00,2020-06-04]")
    assert tl.run("inspect", result["folder"], build=tl.PLAIN)["samples"][0]["count"] == 2 + 5


def test_sums_without_a_period_need_the_setting(radar, trained):
    shutil.copy(radar, "sums.nc")
    with netCDF4.Dataset("sums.nc", "a") as file:
        file["rain"][...] /= 2
        file["rain"].setncatts({"units": "mm", "standard_name": "lwe_thickness_of_precipitation_amount"})
    words = [trained["checkpoint"], "--input=sums.nc", "--sampler-steps=2"]
    assert "set domains.home.summed_over" in tl.refused("nowcast", *words, "--output=n.nc", build=tl.PLAIN)
    expected = members(trained["checkpoint"], "--sampler-steps=2")
    np.testing.assert_array_equal(members(*words, "domains.home.summed_over=30m"), expected)


def test_released_weights_are_imported_whole_and_not_run_on_another_quantity(radar):
    folder = tl.ROOT / "tests/data/prediff"
    imported = tl.run("warmstart", folder, "vae.groups=2", "train.steps=0")
    account = tl.run("inspect", imported["folder"], build=tl.PLAIN)["tensors"]
    new = [row["name"] for row in account if row["status"] == "new"]
    assert new == ["vae.log_variance", "denoiser.log_variance"]
    assert all(row["name"].endswith("_index") for row in account if row["status"] == "dropped")
    # Each of the fixture's tensors counts up from the length of its name.
    for name, values in tl.tensors(imported["checkpoint"], "model.").items():
        own = name.split(".", 3 if "alignment" in name else 2)[-1]
        assert values.flat[0] == (0 if own == "log_variance" else len(own))
    nowcasts.write_radar("three.nc", km=3)
    message = tl.refused(
        "nowcast", imported["checkpoint"], "--input=three.nc", "--output=n.nc", build=tl.PLAIN
    )
    assert "learned vil, and the data is rain_rate" in message


def test_the_losses_fall():
    radar = nowcasts.write_radar(Path("one.nc").resolve(), rows=16, columns=16, days=1, frames=4)
    result = nowcasts.train(
        Path.cwd(),
        radar,
        "nowcast.augment=false",
        "train={lr: 1e-2, batch: 8}",
        "denoiser.dropout=0",
        "alignment.dropout=0",
        steps=60,
    )
    for run in result["stages"].values():
        losses = [value for _, value in tl.curve(f"runs/{run}")]
        assert np.mean(losses[-15:]) < 0.75 * np.mean(losses[:4])


def test_the_discriminator_learns_to_tell_a_poor_vae_from_radar(trained):
    words = ["nowcast.part=vae", "vae.adversarial_start=0", "train={freeze: vae, steps: 30, lr: 2e-2}"]
    result = tune(trained, *words)
    losses = [value for _, value in tl.curve(result["folder"], "vae/discriminator_loss")]
    assert losses[0] > 0.9 and np.mean(losses[-5:]) < 0.5
    assert tl.same_tensors(trained["checkpoint"], result["checkpoint"], "model.vae")


def test_a_denoiser_does_not_run_on_the_latents_of_another_vae(trained):
    changed = tune(trained, "nowcast.part=vae")
    assert "has changed since its denoiser" in tl.refused("nowcast", changed["checkpoint"], "--output=n.nc")
    again = tune(changed)
    assert np.nanmax(members(again["checkpoint"])) > 0
    message = tl.refused("nowcast", again["checkpoint"], "--output=n.nc", "--intensity=1")
    assert "nowcast.part=alignment" in message


def test_a_denoiser_does_not_run_with_the_step_that_another_part_learned(trained):
    slower = tune(trained, "nowcast={part: alignment, timestep: 20m}")["checkpoint"]
    assert "nowcast.timestep=10m" in tl.refused("nowcast", slower, "--output=n.nc", build=tl.PLAIN)
    np.testing.assert_array_equal(members(slower, "nowcast.timestep=10m"), members(trained["checkpoint"]))


@pytest.mark.cold
def test_a_member_does_not_depend_on_the_others(trained):
    guided = ["--intensity=2", "--sampler-steps=3"]
    together, alone = (members(trained["checkpoint"], *guided, f"train.tile={n}") for n in (64, 1))
    np.testing.assert_allclose(together, alone, rtol=1e-2, atol=1e-3)
    assert not np.allclose(together[:, 0], together[:, 1], equal_nan=True)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["denoiser.channels=16"], 2, "denoiser.channels differs"),
        (["nowcast.predicts=noise"], 2, "nowcast.predicts differs"),
        (["train.rollout=2"], 2, "train.rollout is a setting of models on graphs"),
        (["nowcast.pixel_km=3"], 1, "nowcast.pixel_km=4"),
        (["nowcast.timestep=15m"], 1, "a frame every 10m"),
        (["nowcast.timestep=30m"], 1, "no 4 frames in a row"),
        (["split.validate=2021"], 1, "no event"),
        (["nowcast={part: alignment, constraint: energy}"], 1, "does not have the energy"),
        (["train.memory_limit=50MiB"], 1, "train.memory_limit is 50 MiB"),
        (["train.lr=1e30"], 1, "not finite"),
    ],
)
def test_refusals(trained, words, status, message):
    process = tl.start("warmstart", trained["checkpoint"], BRIEF, *words, build=tl.PLAIN)
    assert message in tl.finish(process, status)[1]


def test_the_kinds_of_model_are_not_mixed_up(radar, trained, odd):
    assert "is a nowcaster" in tl.refused("forecast", trained["checkpoint"], "--date=latest", "--output=f.nc")
    assert "setting of nowcasters" in tl.refused("warmstart", *odd, "vae.blocks=1", status=2)
    scratch = [*nowcasts.TINY, f"domains.home.dataset={radar}", "nowcast.part=denoiser"]
    assert "no trained VAE" in tl.refused("train", *scratch)


def test_the_small_recipe_on_real_radar():
    data = [f"domains.{name}.dataset={tl.shared('data')}/radar-{name}" for name in ("knmi", "fmi")]
    brief = "train={steps: 2, batch: 1, validate_samples: 1}"
    result = tl.run(
        "train", tl.ROOT / "recipes/nowcast-small.yaml", *data, brief, "stages.alignment=null", build=tl.PLAIN
    )
    assert result["stage"] == "denoiser" and 0 < result["validation"]["loss"] < 10
    assert "fmi: rain_rate, 306 x 190 pixels of 4 km; 2 events, 1 held out" in result["log"]


def test_stated_units_are_kept_and_do_not_overrule_those_of_other_files(radar, trained):
    shutil.copy(radar, "wrong.nc")
    with netCDF4.Dataset("wrong.nc", "a") as file:
        file["rain"][...] /= 2
        file["rain"].units = "kg"
    quick, base = "--sampler-steps=2", trained["checkpoint"]
    message = tl.refused("nowcast", base, "--input=wrong.nc", "--output=n.nc", build=tl.PLAIN)
    assert "the units 'kg'" in message and "set domains.home.stored_units" in message
    expected = members(base, quick)
    np.testing.assert_array_equal(
        members(base, quick, "--input=wrong.nc", "--stored-units=mm/30min"), expected
    )

    kept = tune(trained, "domains.home={dataset: wrong.nc, stored_units: mm/30min}", "train.steps=0")[
        "checkpoint"
    ]
    shutil.copy("wrong.nc", "later.nc")
    np.testing.assert_array_equal(members(kept, quick, "--input=later.nc"), expected)
    right = [kept, quick, f"--input={radar}"]
    assert "domains.home.stored_units=null" in tl.refused("nowcast", *right, "--output=n.nc", build=tl.PLAIN)
    np.testing.assert_array_equal(members(*right, "domains.home.stored_units=null"), expected)


def test_a_continuous_record_is_split_by_days(trained):
    words = [f"domains.home.dataset={tl.shared('data')}/radar-smhi", "split.train=[2015-07-22,2015-07-26]"]
    result = tune(trained, *words, "split.validate=2015-07-24", "train.steps=1")
    assert "8 events, 1 held out" in result["log"]
    # Of a day's 288 frames, the last 6 start no window of 4 frames that are 10 minutes apart.
    assert tl.run("inspect", result["folder"], build=tl.PLAIN)["samples"][0]["count"] == 4 * 282

"""The default nowcaster, which learns growth and decay along the motion."""

import shutil

import netCDF4
import nowcasts
import numpy as np
import pytest
import tl

pytestmark = pytest.mark.xdist_group("nowcast_evolution")
SMALL = ["nowcast={context: 3, frames: 3, crop: 24}", "evolution.channels=8", nowcasts.HELD_OUT]
BRIEF = "train={steps: 4, batch: 3, validate_samples: 3}"


@pytest.fixture(scope="module")
def radar(tmp_path_factory):
    """Its showers lose a fifth of their rain at every step."""
    path = nowcasts.write_radar(tmp_path_factory.mktemp("radar") / "home.nc", days=6)
    with netCDF4.Dataset(path, "a") as file:
        file["rain"][...] *= 0.8 ** (np.arange(48) % 8)[:, None, None]
    return path


def train(radar, *words):
    data = [f"domains.home.dataset={radar}", f"output={radar.parent}/runs"]
    return tl.run("train", *SMALL, *data, *words, build=tl.PLAIN)


@pytest.fixture(scope="module")
def untrained(radar):
    return train(radar, "train.steps=0")["checkpoint"]


@pytest.fixture(scope="module")
def trained(radar):
    return train(radar, "train={steps: 60, batch: 4}")["checkpoint"]


def nowcast(checkpoint, *words, build=tl.PLAIN):
    start = ["--date=2020-06-03T12:20", "--output=n.nc", "--picture=none"]
    result = tl.run("nowcast", checkpoint, *start, *words, build=build)
    with netCDF4.Dataset("n.nc") as file:
        return result, np.ma.filled(file["rain_rate"][...], np.nan)


def test_untrained_it_extrapolates(radar, untrained):
    result, members = nowcast(untrained, "--members=41")
    with netCDF4.Dataset(radar) as file:
        latest, truth = np.ma.filled(file["rain"][18], np.nan), np.ma.filled(file["rain"][21], np.nan)
    moved, median = truth / 0.8**3, np.median(members[-1], 0)
    assert np.nanmean(abs(median - moved)) < 0.35 * np.nanmean(abs(latest - moved))
    assert (np.isnan(members) == np.isnan(latest)).all() and result["sampler"] == "direct"


def test_it_learns_the_decay(untrained, trained):
    words = ["--names=new,old", "--members=8", "nowcast.matching=0"]
    scores = tl.run("verify", trained, untrained, *words, build=tl.PLAIN)
    crps = {row["model"]: row["crps"] for row in scores["scores"] if not row["lead_minutes"]}
    assert crps["new"] < 0.5 * min(crps["old"], scores["extrapolation_crps"], scores["no_rain_crps"])


def test_the_ensemble_has_the_intensities_of_the_latest_frame(radar, trained):
    members = nowcast(trained, "--members=100")[1]
    with netCDF4.Dataset(radar) as file:
        moved = np.ma.filled(file["rain"][19], np.nan) / 0.8
    levels = [0.7, 0.9, 0.97]
    np.testing.assert_allclose(np.nanquantile(members[0], levels), np.nanquantile(moved, levels), rtol=0.12)


def test_a_dry_composite_stays_dry_unless_it_is_guided(radar, trained):
    shutil.copy(radar, "dry.nc")
    with netCDF4.Dataset("dry.nc", "a") as file:
        file["rain"][...] *= 0
    assert np.nanmax(nowcast(trained, "--input=dry.nc")[1]) < 0.01
    guided = nowcast(trained, "--input=dry.nc", "--members=2", "--intensity=0.5")[0]
    np.testing.assert_allclose(guided["intensities"], 0.5, rtol=1e-2)


def test_a_member_depends_on_its_number_alone(trained):
    few, more = nowcast(trained, "--members=2")[1], nowcast(trained, "--members=3")[1]
    np.testing.assert_array_equal(few, more[:, :2])
    assert not np.allclose(more[:, 0], more[:, 1], equal_nan=True)


def test_alignment_needs_no_training(trained):
    free = nowcast(trained, "--members=20")[0]["intensities"]
    guided, members = nowcast(trained, "--members=2", "--intensity-sigmas=3", build=tl.SANITIZED)
    assert guided["anticipated_mean"] == pytest.approx(np.mean(free), abs=np.std(free))
    assert guided["anticipated_deviation"] == pytest.approx(np.std(free), rel=0.5)
    np.testing.assert_allclose(np.nanmean(members, (0, 2, 3)), guided["target"], rtol=1e-3)
    assert nowcast(trained, "--members=2", "--intensity=9", "--strength=0")[0]["intensities"] == free[:2]


def test_resume_is_exact_and_ranks_change_only_the_rounding(trained):
    words = [trained, BRIEF, nowcasts.HELD_OUT, "train.checkpoint_every=2", "nowcast.crop=17"]
    whole, shared = tl.run("warmstart", *words), tl.run("warmstart", *words, ranks=2, build=tl.PLAIN)
    for key in ["train_multi_dataset_loss_step", "gradient_norm", "val_multi_dataset_loss_epoch"]:
        np.testing.assert_allclose(tl.curve(whole["folder"], key), tl.curve(shared["folder"], key), rtol=2e-3)

    shutil.copy(whole["checkpoint"], "whole.safetensors")
    tl.run("train", "--resume", whole["run_id"], "--step=2")
    assert tl.same_tensors("whole.safetensors", whole["checkpoint"])


def test_it_is_not_mixed_with_prediff(radar, trained):
    def refusal(base, setting):
        return tl.refused("warmstart", base, BRIEF, setting, status=2, build=tl.PLAIN)

    assert "--intensity-sigmas guide it as it is" in refusal(trained, "nowcast.part=alignment")
    assert "evolution.channels differs" in refusal(trained, "evolution.channels=9")
    assert "is PreDiff" in refusal(nowcasts.STORED, "nowcast.part=evolution")
    prediff = tl.run(
        "train", *nowcasts.TINY, f"domains.home.dataset={radar}", "train.steps=1", build=tl.PLAIN
    )
    assert "the vae alone" in prediff["log"]

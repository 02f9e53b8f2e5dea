"""What a fine-tune chooses if its recipe gives only the data and the dates."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tl

CHOSEN = ["steps", "batch", "lr", "optimiser", "rollout", "rollout_share", "lead_power"]


def plain(command, *words, **options):
    return tl.run(command, *words, build=tl.PLAIN, **options)


def recipe_of(run):
    return plain("inspect", run["checkpoint"])["recipe"]


def as_given(recipe):
    """What a run has chosen, as settings."""
    keys = [key for key in recipe if key[6:] in CHOSEN or "error_scales" in key or key.endswith("lr_factor")]
    return [f"{key}={recipe[key]}" for key in keys]


def journal(run):
    timed = ("throughput/", "system/")
    rows = tl.rows(run["folder"])
    return [(row["key"], row["step"], row["value"]) for row in rows if not row["key"].startswith(timed)]


@pytest.fixture(scope="module")
def base(small, tmp_path_factory):
    """A global model."""
    words = [small[0], *small[2:4], "train={steps: 100, batch: 2, lr: 1e-2}", "loss.weights.2t=10"]
    return plain("train", *words, f"output={tmp_path_factory.mktemp('base')}")["checkpoint"]


@pytest.fixture(scope="module")
def region(small):
    return [small[1], "domains.alps={thinning: 2, mesh_level: 2}", "split.train=[2001-01-01, 2001-01-06]"]


@pytest.fixture(scope="module")
def tuned(base, region, tmp_path_factory):
    output = tmp_path_factory.mktemp("tuned")
    return plain("warmstart", base, *region, "train.checkpoint_every=80", f"output={output}")


def test_the_log_and_the_recipe_say_what_was_chosen(tuned):
    recipe = recipe_of(tuned)
    assert [recipe[f"train.{key}"] for key in CHOSEN[:-1] if key != "lr"] == [100, 2, "muon", 4, 0.5]
    assert 0 < recipe["train.lead_power"] <= 3
    assert all(f"train.{key}=" in tuned["log"] for key in CHOSEN)
    assert "train.lr=0.005: half of the base's 0.01" in tuned["log"]
    assert (recipe["train.lr"], recipe["train.learned_lr_factor"]) == (0.0025, 1) and "by heart" in tuned[
        "log"
    ]
    rollouts = [rollout for _, rollout in tl.curve(tuned["folder"], "rollout")]
    assert rollouts == [1] * 50 + [2] * 17 + [3] * 17 + [4] * 16


def test_errors_that_are_large_in_the_region_get_less_weight(base, region, tuned):
    by_deviation = recipe_of(plain("warmstart", base, *region, "train.steps=0"))
    by_errors = recipe_of(tuned)
    gains = [by_errors[key] / scale for key, scale in by_deviation.items() if "error_scales" in key]
    assert min(gains) == 1 < max(gains)


@pytest.mark.parametrize("more", ["{optimiser: muon}", "{lora_rank: 2, average: 0.9, keep_moments: true}"])
def test_a_range_test_leaves_no_trace(base, region, more):
    words = [base, *region, "train={steps: 200, batch: 1, rollout: 1}", f"train={more}"]
    tested = plain("warmstart", *words)
    given = plain("warmstart", *words, *as_given(recipe_of(tested)))
    assert f"range test  train.lr={recipe_of(tested)['train.lr']:g}:" in tested["log"]
    assert "range test" not in given["log"]
    assert tl.same_tensors(tested["checkpoint"], given["checkpoint"]) and journal(tested) == journal(given)


def test_a_range_test_lowers_a_rate_that_is_too_high(base, region):
    reckless = plain("warmstart", base, "train={steps: 1, batch: 1, lr: 4, warmup: 1}")
    run = plain("warmstart", reckless["checkpoint"], *region, "train={steps: 200, batch: 1, time_limit: 1s}")
    assert "train.lr=2: half" in run["log"] and recipe_of(run)["train.lr"] < 0.2


def test_a_resumed_run_chooses_nothing_anew(tuned):
    copy = shutil.copytree(tuned["folder"], f"runs/{tuned['run_id']}")
    resumed = plain("train", "--resume", copy, "--step", 80, "train.lr=auto")
    assert "default  " not in resumed["log"] and "range test" not in resumed["log"]
    assert tl.same_tensors(resumed["checkpoint"], tuned["checkpoint"])


def test_given_values_keep_their_meaning(base, region, tuned):
    run = plain("warmstart", base, *region, "train={steps: 50, lr: 1e-3}")
    assert [recipe_of(run)[f"train.{key}"] for key in CHOSEN] == [50, 4, 1e-3, "adamw", 1, 1, 0]
    parent = ["--run-id", tuned["run_id"], "--search", Path(tuned["folder"]).parent]
    fork = plain("fork", *parent, "train={steps: 2, rollout: 3}")
    assert tl.curve(fork["folder"], "rollout") == [(1, 3), (2, 3)]
    assert recipe_of(fork)["train.lead_power"] == 0


def test_the_rate_of_a_base_outlasts_its_conversion(base, region):
    converted = plain("warmstart", base, "train.steps=0")["checkpoint"]
    trial = recipe_of(tl.run("warmstart", converted, *region, "train.steps=5"))
    assert [trial[f"train.{key}"] for key in CHOSEN] == [5, 4, 5e-4, "adamw", 1, 1, 0]


def test_the_plan_has_the_rollout_that_the_dates_allow(base, region):
    whole, one_step = (plain("plan", base, *region, *more) for more in ([], ["train={rollout: 1}"]))
    assert whole["operations"] > 3.9 * one_step["operations"]
    short = plain("plan", base, region[0], "split.train=[2001-01-01T00, 2001-01-02T00]")
    assert "train.rollout=2 " in short["log"]


def test_the_weights_of_the_leads(small):
    words = [*small, "split.validate=null", "train={steps: 1, rollout: 2}"]
    mean, by_lead, by_square = (plain("train", *words, f"train.lead_power={p}")["loss"] for p in (0, 1, 2))
    first = 3 * by_lead - 2 * mean
    second = 2 * mean - first
    assert abs(second / first - 1) > 0.01 and by_square == pytest.approx((4 * first + second) / 5, rel=1e-5)


def test_muon_takes_an_orthogonal_step(small):
    settings = "train={steps: 1, warmup: 0, weight_decay: 0, optimiser: muon}"
    run = tl.run("train", *small, "split.validate=null", settings)
    before, after = tl.tensors(f"{run['folder']}/step-000000.safetensors"), tl.tensors(run["checkpoint"])
    for layer in ("node_dst_mlp.mlp.0", "node_dst_mlp.mlp.2", "projection"):
        name = f"processor.proc.0.{layer}.weight"
        left, values, right = np.linalg.svd(after[f"optimiser.mean.{name}"].astype(float), False)
        values /= np.linalg.norm(values)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        expected = -3e-3 * 0.2 * np.sqrt(max(len(left), right.shape[1])) * (left * values) @ right
        assert np.abs(after[f"model.{name}"] - before[f"model.{name}"] - expected).max() < 1e-6

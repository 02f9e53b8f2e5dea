"""What a fine-tune chooses if its recipe gives only the data and the dates."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tl

CHOSEN = [
    "steps",
    "batch",
    "lr",
    "optimiser",
    "schedule",
    "teacher",
    "rollout",
    "rollout_share",
    "lead_power",
]
LIMITED_AREA = "graph.limited_area=true domains.alps.mesh_level=4"


def plain(command, *words, **options):
    return tl.run(command, *words, build=tl.PLAIN, **options)


def recipe_of(run):
    return plain("inspect", run["checkpoint"])["recipe"]


def as_given(recipe):
    """What a run has chosen, as settings."""
    measured = ("error_scales", "loss.weights", "lr_factor")
    keys = [key for key in recipe if key[6:] in CHOSEN or any(word in key for word in measured)]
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
    assert [recipe[f"train.{key}"] for key in CHOSEN[:-1] if key != "lr"] == [
        100,
        2,
        "muon",
        "trapezoid",
        0.5,
        4,
        0.5,
    ]
    assert 0 < recipe["train.lead_power"] <= 3
    assert all(f"train.{key}=" in tuned["log"] for key in CHOSEN)
    assert "train.lr=0.005: half of the base's 0.01" in tuned["log"]
    assert (recipe["train.lr"], recipe["train.learned_lr_factor"]) == (0.0025, 1) and "by heart" in tuned[
        "log"
    ]
    rollouts = [rollout for _, rollout in tl.curve(tuned["folder"], "rollout")]
    assert rollouts == [1] * 50 + [2] * 17 + [3] * 17 + [4] * 16
    rates = [rate for _, rate in tl.curve(tuned["folder"], "lr-AdamW")]
    assert rates[10:] == pytest.approx([0.0025] * 40 + [0.0025 * n / 50 for n in range(50, 0, -1)], abs=3e-7)


def test_errors_that_are_large_in_the_region_get_less_weight(base, region, tuned):
    by_deviation = recipe_of(plain("warmstart", base, *region, "train.steps=0"))
    by_errors = recipe_of(tuned)
    gains = [by_errors[key] / scale for key, scale in by_deviation.items() if "error_scales" in key]
    assert min(gains) == 1 < max(gains)


def test_a_variable_that_would_take_over_the_loss_gets_less_weight(base, region):
    """A fork may drop or weigh anew what the balance has weighed."""
    lopsided = plain("warmstart", base, "train.steps=0", "loss.weights={z_500: 1e4, 10u: 1e3, msl: 0}")
    run = plain("warmstart", lopsided["checkpoint"], *region, "train={steps: 50, batch: 1, lr: 1e-4}")
    shares = dict(re.findall(r"(\w+) ([\d.]+)%", re.search("loss shares.*", run["log"])[0]))
    assert float(shares["z_500"]) < 35 and float(shares["10u"]) < 35 and float(shares["msl"]) == 0
    assert recipe_of(run)["loss.weights.z_500"] < 100 and "loss.weights.z_500=" in run["log"]

    edits = ["variables.drop=10u", "loss.weights.z=8", "train.steps=1"]
    fork = plain("inspect", plain("fork", "--run-id", run["run_id"], *edits)["checkpoint"])
    assert "loss.weights.z_500" not in fork["recipe"]


def test_the_teacher_is_the_first_weights_but_for_the_first_step_in_the_region(base, region):
    words = [base, *region, "loss={points: outside, parts.inside: {function: mse, points: region}}"]
    words += ["train={steps: 3, batch: 2, lr: 1e-2, warmup: 0}"]

    def parts(*more):
        folder = plain("warmstart", *words, *more)["folder"]
        return np.array([tl.curve(folder, f"train_loss_parts/{p}") for p in ("mse", "inside")])[..., 1]

    mean, by_lead = (parts(f"train={{rollout: 2, lead_power: {power}}}")[:, 0] for power in (0, 1))
    first = 3 * by_lead - 2 * mean
    second = 2 * mean - first
    taught = parts("train={rollout: 2, teacher: 0.75}")
    expected = [mean[0] / 16, (first[1] + second[1] / 16) / 2]
    assert taught[:, 0] == pytest.approx(expected, rel=1e-3)

    # A teacher that followed the weights would never disagree with them.
    alone = parts("train.teacher=1")[0]
    assert alone[0] < 1e-10 < 1e-5 < alone[1]


def test_learned_rows_outside_the_region_stay_beside_a_teacher(tuned):
    first, last = tl.tensors(f"{tuned['folder']}/step-000000.safetensors"), tl.tensors(tuned["checkpoint"])
    regional = int((last["graph.weights"] == last["graph.weights"][0]).sum())
    inside = {"points": np.arange(len(last["graph.points"])) < regional}
    inside["decoder"] = inside["points"][last["graph.decoder.target"]]
    inside["mesh"] = np.isin(range(len(last["graph.mesh"])), last["graph.decoder.source"][inside["decoder"]])
    inside["encoder"] = inside["mesh"][last["graph.encoder.target"]]
    for name, expected in inside.items():
        moved = (first[f"model.learned.{name}"] != last[f"model.learned.{name}"]).any(axis=1)
        assert (moved == expected).all() and not expected.all()


def test_shards_have_the_same_teacher_in_each_domain(base, region, planet):
    words = [base, *region, f"domains.coarse={{dataset: {planet}/region.zarr, thinning: 3, mesh_level: 2}}"]
    words.append("train={steps: 4, batch: 1, lr: 1e-3, warmup: 0, rollout: 3, teacher: 0.5, average: 0.9}")
    whole, sharded = tl.run("warmstart", *words), plain("warmstart", *words, "parallel.shards=2", ranks=2)
    np.testing.assert_allclose(tl.curve(sharded["folder"]), tl.curve(whole["folder"]), rtol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        "graph.transfer=plain",
        LIMITED_AREA,
        "variables.drop=10u",
        "ensemble.members=2",
        "loss.parts.amse.weight=1",
        "train.lora_rank=2",
    ],
)
def test_no_teacher_is_chosen_that_would_mislead(base, region, change):
    log = plain("plan", base, *region, *change.split())["log"]
    assert "train.schedule=trapezoid" in log and "train.teacher" not in log


def test_a_teacher_is_refused_where_it_would_be_wrong(base, region, small):
    assert "from scratch can have no teacher" in tl.refused("train", *small, "train.teacher=0.5", status=2)
    for change in (LIMITED_AREA, "ensemble.members=2"):
        words = [base, *region, *change.split(), "train={steps: 1, teacher: 0.5}"]
        assert "can have no teacher" in tl.refused("warmstart", *words, status=2, build=tl.PLAIN)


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
    assert [recipe_of(run)[f"train.{key}"] for key in CHOSEN] == [50, 4, 1e-3, "adamw", "cosine", 0, 1, 1, 0]
    parent = ["--run-id", tuned["run_id"], "--search", Path(tuned["folder"]).parent]
    fork = plain("fork", *parent, "train={steps: 2, rollout: 3}")
    assert tl.curve(fork["folder"], "rollout") == [(1, 3), (2, 3)]
    assert recipe_of(fork)["train.lead_power"] == 0


def test_the_rate_of_a_base_outlasts_its_conversion(base, region):
    converted = plain("warmstart", base, "train.steps=0")["checkpoint"]
    trial = recipe_of(tl.run("warmstart", converted, *region, "train.steps=5"))
    assert [trial[f"train.{key}"] for key in CHOSEN] == [5, 4, 5e-4, "adamw", "cosine", 0, 1, 1, 0]


def test_the_plan_has_the_rollout_that_the_dates_allow(base, region):
    whole, one_step = (plain("plan", base, *region, *more) for more in ([], ["train={rollout: 1}"]))
    untaught = plain("plan", base, *region, "train.teacher=0")
    assert whole["operations"] > 1.2 * untaught["operations"]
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

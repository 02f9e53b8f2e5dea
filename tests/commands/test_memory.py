"""Memory plans, and what tl-plan predicts. Sizes are measured without the sanitizers, which add their own."""

from pathlib import Path

import numpy as np
import pytest
import tl
import yaml

pytestmark = [pytest.mark.xdist_group("memory"), pytest.mark.cold]
CERRA = tl.ROOT / "checkpoints/cerra-1024.yaml"
DATASETS = tl.ROOT / "datasets"


@pytest.fixture(scope="module")
def medium(tmp_path_factory):
    folder = tmp_path_factory.mktemp("medium")
    tl.run(
        "dataset", "simulate", folder, "--days=3", "--grid=24", "--rows=90", "--columns=110", build=tl.PLAIN
    )
    data = [f"global={folder}/global.zarr", f"domains.alps.dataset={folder}/region.zarr"]
    return [
        *data,
        "domains.alps.mesh_level=8",
        "train={steps: 1, batch: 1}",
        "split.train=[2001-01-01,2001-01-02]",
    ]


def plan(*words):
    return tl.run("plan", *words, build=tl.PLAIN)


@pytest.mark.parametrize(
    "shape",
    [
        ["model={channels: 64, heads: 8, layers: 6}", "train.rollout=3"],
        [
            "model={channels: 192, heads: 8, layers: 2}",
            "split.validate=2001-01-03",
            "train={validate_samples: 1, lora_rank: 4}",
        ],
        [
            "model={channels: 64, heads: 4, layers: 4, processor: transformer, window: 64}",
            "train.average=0.9",
        ],
    ],
)
def test_a_limit_is_kept_and_predicted_and_changes_no_bit(medium, shape):
    whole = plan(*medium, *shape)
    least, most = (whole[which]["peak_bytes"] for which in ("leanest", "fastest"))
    assert least < 0.85 * most and whole["fastest"]["operations"] < whole["leanest"]["operations"]
    runs = []
    for limit in (least, (least + most) // 2, 2 * most):
        words = [*medium, *shape, f"train.memory_limit={limit}B"]
        runs.append(run := tl.run("train", *words, build=tl.PLAIN))
        assert run["peak_bytes"] <= run["planned_bytes"] <= limit
        assert run["planned_bytes"] == pytest.approx(run["peak_bytes"], rel=0.15)
        assert tl.same_tensors(run["checkpoint"], runs[0]["checkpoint"])
    assert least == pytest.approx(runs[0]["peak_bytes"], rel=0.15)
    assert most == pytest.approx(runs[2]["peak_bytes"], rel=0.15)
    assert "recomputes" in runs[0]["log"] and "keeps all blocks" in runs[2]["log"]


def test_a_teacher_is_planned_for_and_is_the_same_in_the_leanest_plan(medium):
    model = "model={channels: 32, heads: 4, layers: 1}"
    base = tl.run("train", *medium, model, "train.steps=0", build=tl.PLAIN)["checkpoint"]
    words = [base, *medium[3:], "train={steps: 2, lr: 1e-3, warmup: 0, rollout: 3, teacher: 0.5}"]
    least = plan(*words)["leanest"]["peak_bytes"]
    lean, fast = (
        tl.run("warmstart", *words, f"train.memory_limit={limit}B", build=tl.PLAIN)
        for limit in (least, 4 * least)
    )
    assert "recomputes" in lean["log"] and "keeps all blocks" in fast["log"]
    assert lean["peak_bytes"] <= lean["planned_bytes"] <= least < 1.15 * lean["peak_bytes"]
    assert tl.same_tensors(lean["checkpoint"], fast["checkpoint"])


def test_a_plan_in_bf16_allows_for_the_code_that_libtorch_compiles_for_each_shape(medium):
    words = ["model={channels: 32, heads: 8, layers: 2}", "precision=bf16", "train.tile=1000"]
    run = tl.run("train", *medium, *words, build=tl.PLAIN)
    assert run["peak_bytes"] <= run["planned_bytes"] < 1.2 * run["peak_bytes"]


def test_a_job_that_cannot_fit_is_refused_and_a_remedy_makes_it_run(medium):
    words = [*medium, "model={channels: 256, heads: 8, layers: 2}"]
    words.append(f"train.memory_limit={plan(*words)['leanest']['peak_bytes'] - 12_000_000}B")
    message = tl.refused("train", *words, build=tl.PLAIN)
    assert all(part in message for part in ("needs at least", "scratch", "train.memory_limit is", "tl-plan"))
    outlook = plan(*words)
    assert not outlook["fits"] and sum(outlook["components"].values()) == outlook["peak_bytes"]
    keys = {key for remedy in outlook["remedies"] for key in remedy["settings"]}
    assert keys >= {"domains.alps.thinning", "domains.alps.mesh_level", "parallel.shards"}
    remedy = next(r for r in outlook["remedies"] if r["fits"] and r["ranks"] == 1)
    assert remedy["saving_bytes"] > 10e6
    tl.run("train", *words, *(f"{key}={value}" for key, value in remedy["settings"].items()), build=tl.PLAIN)
    assert "with its unit" in tl.refused("train", *medium, "train.memory_limit=20", status=2)


def test_the_size_of_tiles_changes_only_rounding(small):
    whole, tiled = (tl.run("train", *small, "train.rollout=2", f"train.tile={n}") for n in ("auto", 7))
    assert np.allclose(tl.curve(whole["folder"]), tl.curve(tiled["folder"]), rtol=1e-5)
    assert whole["validation"]["loss"] == pytest.approx(tiled["validation"]["loss"], rel=1e-5)


def test_the_leanest_plan_grows_by_a_state_for_each_step():
    words = [f"global={DATASETS}/o96.yaml", "model={channels: 128, layers: 4}", "graph.mesh_level=4"]
    one, ten = (plan(*words, f"train.rollout={steps}")["leanest"]["peak_bytes"] for steps in (1, 10))
    assert 1 < (ten - one) / 9 / (40320 * 79 * 4) < 1.3


def test_memory_is_flat_over_two_thousand_steps(small):
    words = [*small, "train={batch: 1, validate_every: 50, checkpoint_every: 50}"]
    words.append("train={validate_samples: 0, validate_rollout: 1, compare_samples: 1}")
    few, many = (tl.run("train", *words, f"train.steps={n}", build=tl.PLAIN) for n in (100, 2000))
    assert many["peak_bytes"] - few["peak_bytes"] < 2e6


def test_published_models_are_planned_from_their_descriptions():
    iberia = [
        f"domains.iberia={{dataset: '{DATASETS}/iberia.yaml', mesh_level: 10}}",
        "device=cuda",
        "precision=bf16",
    ]
    aemet = plan(CERRA, *iberia, "train={rollout: 4, memory_limit: 40GB}")
    assert round(aemet["parameters"] / 1e6) == 246
    assert aemet["fits"] and aemet["peak_bytes"] < 40e9 < aemet["fastest"]["peak_bytes"]
    assert "offloads" in aemet["leanest"]["plan"]
    assert [(g["domain"], g["regional_points"]) for g in aemet["graphs"]] == [("iberia", 1152 * 864)]
    large = plan(tl.ROOT / "checkpoints/n320-2176.yaml", "device=cuda")
    assert 1e9 < large["parameters"] < 1.2e9 and "limit_bytes" not in large
    assert (large["graphs"][0]["points"], large["graphs"][0]["mesh_nodes"]) == (542_080, 40_962)
    assert large["components"]["optimiser"] == pytest.approx(8 * large["parameters"], rel=1e-3)


def test_a_real_base_is_planned_on_described_data_and_by_stage(odd):
    names = yaml.safe_load((DATASETS / "mlpp-47.yaml").read_text())["variables"]
    Path("globe.yaml").write_bytes(
        f"\ufeffoctahedral: '10'\r\nfrequency: 6h\r\nvariables: {names}\r\n".encode()
    )
    listed, named = (
        plan("global=globe.yaml", *more)["parameters"] for more in ([], ["variables.set=MLPP-47"])
    )
    assert listed == named
    later = "b: {global: globe.yaml, train.rollout: 3}, c.train.rollout: 1"
    stages = f"stages={{a.global: '{tl.ODD}/global.zarr', {later}}}"
    outlook = tl.run("plan", odd[0], odd[2], stages)["stages"]
    assert outlook["a"]["parameters"] == tl.run("inspect", odd[0])["parameters"]
    assert outlook["a"]["graphs"] != outlook["b"]["graphs"] == outlook["c"]["graphs"]
    assert outlook["b"]["operations"] > 2.9 * outlook["c"]["operations"]
    assert "stage       c" in tl.finish(tl.start("plan", odd[0], odd[2], stages, build=tl.PLAIN))[0]
    assert "only describes a dataset" in tl.refused("train", "global=globe.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("octahedral: 8\nvariables: [a]", "frequency"),
        ("octahedral: 8\nrows: 3\nfrequency: 6h\nvariables: [a]", "'rows' does not describe"),
        (
            "rows: 9000\ncolumns: 9000\nspacing_km: 1\nlatitude: 0\nlongitude: 0\n"
            "frequency: 6h\nvariables: [a]",
            "over 33554432",
        ),
        ("octahedral: 8\nfrequency: 6h\nvariables: bad.yaml", "variables must be a list"),
    ],
)
def test_a_bad_description_is_refused(text, cause):
    Path("bad.yaml").write_text(text)
    assert cause in tl.refused("plan", "global=bad.yaml")


def test_what_a_gpu_cannot_run_is_refused_in_the_plan(small):
    assert "at most 256 channels" in tl.refused(
        "plan", *small, "device=cuda", "model={channels: 264, heads: 1}"
    )

"""The time on a GPU that tl-plan estimates. These are counts and prices, and nothing here is timed."""

import pytest
import tl

pytestmark = [pytest.mark.xdist_group("estimate"), pytest.mark.cold]
AIFS = tl.ROOT / "checkpoints/aifs.yaml"
IBERIA = [
    tl.ROOT / "checkpoints/cerra-1024.yaml",
    f"domains.iberia={{dataset: '{tl.ROOT}/datasets/iberia.yaml', mesh_level: 10}}",
]
SMALL = [
    f"global={tl.ROOT}/datasets/o96.yaml",
    "graph={mesh: o48, encoder_neighbours: 4}",
    "model={processor: transformer, channels: 1024, layers: 2, window: 1120}",
]
# What docs/memory.md gives for an H100, each second.
BYTES, INSTRUCTIONS, OPERATIONS = 2.6e12, 18e12, 680e12


def plan(first, *words):
    return tl.run("plan", first, "device=cuda", *words, build=tl.PLAIN)


def h100(*words):
    return plan(*words)["estimate"]["gpus"]["H100"]


@pytest.mark.parametrize(
    ("model", "limit", "attention_limit"),
    [(IBERIA, 0.75, 0.063), ([AIFS], 0.35, 0.0105)],
    ids=["iberia", "aifs"],
)
def test_a_sample_of_a_published_model_is_within_its_target(model, limit, attention_limit):
    result = plan(*model, "train={batch: 1, memory_limit: 80GB}")
    gpus, work = result["estimate"]["gpus"], result["estimate"]["work"]
    parts = gpus["H100"]["parts"]
    assert result["fits"] and gpus["H100"]["sample_seconds"] < gpus["H100"]["step_seconds"] <= limit
    assert gpus["H100"]["sample_seconds"] == pytest.approx(sum(parts.values()))
    assert 1.5 < gpus["A100"]["step_seconds"] / gpus["H100"]["step_seconds"] < 3.2
    # No part is cheaper than the rates allow, and the launches have all the products that the model counts.
    for name, counts in work.items():
        rates = {"bytes": BYTES, "instructions": INSTRUCTIONS, "operations": OPERATIONS}
        assert parts[name] >= max(counts[what] / rate for what, rate in rates.items())
    assert 1 - 1e-9 < sum(counts["operations"] for counts in work.values()) / result["operations"] < 1.05
    attention = work["graph_attention"]
    assert max(attention["instructions"] / INSTRUCTIONS, attention["bytes"] / BYTES) < attention_limit


def test_steps_and_hours_follow_the_batch_the_ranks_and_the_rollout():
    one = h100(*SMALL, "train={batch: 1, steps: 3600}")
    sample, update = one["sample_seconds"], one["step_seconds"] - one["sample_seconds"]
    assert one["run_hours"] == pytest.approx(one["step_seconds"]) and not one["calibrated"]
    five = h100(*SMALL, "train.batch=5", "--ranks=2", "parallel.shards=1")
    assert five["step_seconds"] == pytest.approx(3 * sample + update)
    assert 0.5 < h100(*SMALL, "parallel.shards=2")["sample_seconds"] / sample < 0.8
    growing = h100(*SMALL, "train={batch: 1, steps: 3600, rollout: 3, rollout_start: 1}")
    assert 2.9 < growing["sample_seconds"] / sample < 3.3
    assert growing["run_hours"] == pytest.approx(2 / 3 * growing["sample_seconds"] + update)


def test_the_price_of_the_same_bits_and_of_float32_shows():
    exact, free, wide = (
        h100(*SMALL, setting)["parts"]
        for setting in ("train.deterministic=true", "train.deterministic=false", "precision=fp32")
    )
    assert free["window_attention"] < exact["window_attention"] < wide["window_attention"] / 5
    assert free["products"] == exact["products"] < wide["products"] / 10


def test_the_text_says_that_it_is_an_estimate_and_adds_up_the_stages():
    words = [*SMALL, "train={rollout: 1, lr: 1e-4}", "stages={a: {train.steps: 100}, b: {train.steps: 300}}"]
    result = plan(*words)
    hours = [each["estimate"]["gpus"]["A100"]["run_hours"] for each in (result, *result["stages"].values())]
    assert hours[0] == pytest.approx(hours[1] + hours[2]) and hours[2] == pytest.approx(3 * hours[1])
    text = tl.finish(tl.start("plan", *words, "device=cuda", build=tl.PLAIN))[0]
    assert text.count("an estimate that no GPU has calibrated") == 4
    assert f"an estimated {hours[0]:.4g} hours on the A100" in text
    assert "estimate" not in plan(*SMALL, "device=cpu")

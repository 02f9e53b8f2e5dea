"""Rollouts, frozen tensors, rates, adapters, averages, early stopping and stages."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import tl


def changes(run, start=0):
    before, after = (
        tl.tensors(path, "model.")
        for path in (f"{run['folder']}/step-{start:06}.safetensors", run["checkpoint"])
    )
    return {name.removeprefix("model."): after[name] - before[name] for name in before}


def test_frozen_bytes_do_not_change(small):
    run = tl.run(
        "train", *small, "train.freeze=[encoder, '*.lin_value', learned.points]", "train.weight_decay=1"
    )
    for name, change in changes(run).items():
        assert change.any() != (name.startswith(("encoder.", "learned.points")) or ".lin_value." in name), (
            name
        )
    assert not tl.tensors(run["checkpoint"], "optimiser.mean.encoder")
    assert "'encode', which matches no tensor" in tl.refused("train", *small, "train.freeze=encode", status=2)
    assert "nothing to train" in tl.refused("train", *small, "train.freeze=*", status=2)


def test_rates_by_group(small):
    rates = "train.lr_factors={decoder: 4, decoder.proc.projection: 0.5}"
    run = tl.run("train", *small, rates, "train={steps: 1, warmup: 0, weight_decay: 0, learned_lr_factor: 2}")
    # Adam's first step is as long as the rate.
    steps = {name: np.abs(change).max() / 3e-3 for name, change in changes(run).items()}
    expected = {
        "encoder.proc.projection.bias": 1,
        "learned.mesh": 2,
        "decoder.emb_nodes_dst.bias": 4,
        "decoder.proc.projection.bias": 0.5,
    }
    assert {name: steps[name] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_adapters_merge_into_plain_weights(odd):
    run = tl.run("warmstart", *odd, "train={steps: 4, lr: 1e-2, lora_rank: 2}")
    ranks = {
        name: np.linalg.matrix_rank(change, 1e-5) for name, change in changes(run).items() if change.ndim == 2
    }
    assert ranks["processor.proc.1.lin_value.weight"] == ranks["decoder.proc.node_dst_mlp.mlp.0.weight"] == 2
    assert ranks["encoder.emb_nodes_src.weight"] > 2
    plain = tl.run("warmstart", run["checkpoint"], "train.steps=0")["checkpoint"]
    assert tl.same_tensors(plain, run["checkpoint"], "model.") and not tl.tensors(plain, "optimiser")


def test_the_checkpoint_holds_the_average_of_the_weights(small):
    words = [*small, "train={checkpoint_every: 1, keep_last: 9}"]
    plain, averaged = tl.run("train", *words), tl.run("train", *words, "train.average=0.7")
    assert tl.curve(plain["folder"]) == tl.curve(averaged["folder"])
    name, mean = "model.decoder.proc.projection.weight", 0
    for step in range(1, 7):
        mean += (tl.tensors(f"{plain['folder']}/step-{step:06}.safetensors")[name] - mean) * max(
            0.3, 1 / step
        )
    assert np.allclose(tl.tensors(averaged["checkpoint"])[name], mean, atol=1e-6)
    again = tl.run("warmstart", averaged["checkpoint"], small[4], "train.steps=0")
    assert again["validation"]["loss"] == averaged["validation"]["loss"] != plain["validation"]["loss"]


def test_a_growing_rollout_with_adapters_and_an_average_resumes_bit_for_bit(small):
    schedule = (
        "train={steps: 9, rollout: 3, rollout_start: 1, rollout_every: 2, checkpoint_every: 3, keep_last: 9}"
    )
    run = tl.run("train", *small, schedule, "train={lora_rank: 2, average: 0.8, freeze: encoder}")
    assert [value for _, value in tl.curve(run["folder"], "rollout")] == [1, 1, 2, 2, 3, 3, 3, 3, 3]
    unbroken = shutil.copy(run["checkpoint"], "unbroken")
    for step in (0, 3):
        assert tl.same_tensors(
            tl.run("train", "--resume", run["folder"], "--step", step)["checkpoint"], unbroken
        )


def test_early_stopping(small):
    run = tl.run(
        "train", *small, "train={steps: 500, lr: 0.2, validate_every: 1, validate_samples: 1, patience: 3}"
    )
    losses = tl.curve(run["folder"], "val_multi_dataset_loss_epoch")
    assert run["finished"] and run["stopped_early"] and run["step"] == run["best"]["step"] + 3
    assert min(losses, key=lambda row: row[1])[0] == tl.run("inspect", run["best_checkpoint"])["step"]
    assert "has finished already" in tl.run("train", "--resume", run["folder"])["log"]
    assert "needs validation" in tl.refused("train", *small, "split=null", "train.patience=1", status=2)


@pytest.fixture
def job(planet):
    recipe = {
        "global": f"{planet}/global.zarr",
        "model": {"channels": 16, "heads": 2, "layers": 1},
        "variables": {"drop": "10v"},
        "train": {"steps": 4, "batch": 1},
        "stages": [
            {},
            {
                "domains": {"alps": {"dataset": f"{planet}/region.zarr"}},
                "train": {"steps": 150, "freeze": "processor"},
            },
            {"train": {"rollout": 2}},
        ],
    }
    Path("job.yaml").write_text(json.dumps(recipe))
    return "job.yaml"


def test_stages_resume_as_one_job(job):
    unbroken = tl.run("train", job, "output=unbroken", build=tl.PLAIN)
    assert unbroken["stage"] == "3" and changes(unbroken)["processor.proc.0.lin_query.weight"].any()
    process = tl.start("train", job, "--json", build=tl.PLAIN)
    tl.wait_for(lambda: len(list(Path().glob("runs/[!.]*"))) == 2)
    process.send_signal(signal.SIGTERM)
    stopped = json.loads(tl.finish(process)[0])
    assert not stopped["finished"] and stopped["stage"] == "2"
    first = stopped["stages"]["1"]
    for words in ([job], []):
        resumed = tl.run("train", "--resume", first, *words, build=tl.PLAIN)
        assert resumed["finished"] and resumed["run_id"] == stopped["stages"]["3"]
        assert tl.same_tensors(resumed["checkpoint"], unbroken["checkpoint"])
    assert "has started from this run" in tl.refused("train", "--resume", first, "--step", 0, status=2)


def test_a_job_that_stopped_between_stages_goes_on(job):
    secret = ["mlflow={uri: 'http://me:hunter2@localhost:1', live: false}", "train.steps=2"]
    done = tl.run("train", job, *secret)
    kept = shutil.move(done["folder"], "kept")
    assert tl.same_tensors(
        tl.run("train", "--resume", done["stages"]["2"])["checkpoint"], f"{kept}/last.safetensors"
    )
    assert not any(b"hunter2" in path.read_bytes() for path in Path("runs").glob("*/*"))


@pytest.mark.parametrize(
    ("setting", "status", "message"),
    [
        ("stages.3.train.lr=fast", 2, "stage 3: train.lr is 'fast'"),
        ("stages.3.train.setps=1", 2, "did you mean 'train.steps'"),
        ("stages.4.train.steps=1", 2, "the recipe has the stages"),
        ("domains.alps.dataset=nowhere.zarr", 1, "nowhere.zarr does not exist"),
    ],
)
def test_a_mistake_in_a_late_stage_is_found_before_the_first(job, setting, status, message):
    assert message in tl.refused("train", job, setting, status=status)

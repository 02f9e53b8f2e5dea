"""Resuming and forking, with no server."""

import hashlib
import json
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import tl

pytestmark = pytest.mark.xdist_group("resume")
SCHEDULE = ["train={steps: 30, rollout: 2, checkpoint_every: 7, validate_every: 10, keep_last: 9}"]


def values(folder):
    """The rows that do not depend on the clock."""
    return sorted(
        (r["key"], r["step"], r["value"])
        for r in tl.rows(folder)
        if not r["key"].startswith(("system/", "through"))
    )


def assert_rows_are_unique(folder):
    rows = tl.rows(folder)
    assert len({(row["key"], row["step"]) for row in rows}) == len(rows) > 0


def the_run():
    return next((path for path in Path().glob("runs/[!.]*")), None)


def steps_done(folder):
    return (folder / "metrics.jsonl").read_text().count('"lr-AdamW"')


@pytest.fixture(scope="module")
def unbroken(small, tmp_path_factory):
    return tl.run("train", *small, *SCHEDULE, f"output={tmp_path_factory.mktemp('unbroken')}")


@pytest.fixture
def parent(unbroken):
    """A copy of that run under runs/."""
    return Path(shutil.copytree(unbroken["folder"], Path("runs", unbroken["run_id"])))


@pytest.mark.parametrize("step", [0, 7, 21])
def test_a_run_continues_bit_for_bit_from_a_kept_step(unbroken, parent, step):
    resumed = tl.run("train", "--resume", parent.name[:6], "--step", step)
    assert "step " + str(step + 1) + "/30" in resumed["log"]
    assert tl.same_tensors(resumed["checkpoint"], unbroken["checkpoint"])
    assert values(parent) == values(unbroken["folder"])
    assert_rows_are_unique(parent)


def test_resuming_a_finished_run_does_nothing(small, parent):
    before = {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in parent.iterdir()}
    result = tl.run("train", "--resume", parent.name, *small, *SCHEDULE)
    assert result["step"] == 30 and result["finished"]
    assert {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in parent.iterdir()} == before


def test_a_resumed_run_may_grow_longer_but_not_change(planet, parent):
    assert "train.lr differs from the run's" in tl.refused(
        "train", "--resume", parent, "train.lr=1e-5", status=2
    )
    tl.copy_dataset(planet / "region.zarr", "gappy.zarr").attrs["missing_dates"] = ["2001-01-02T06"]
    assert "cannot continue exactly" in tl.refused(
        "train", "--resume", parent, "train.steps=33", "domains.alps.dataset=gappy.zarr"
    )
    assert tl.run("train", "--resume", parent, "train.steps=33")["step"] == 33
    assert [step for step, _ in tl.curve(parent)] == list(range(1, 34))


def test_killed_at_fifty_random_moments_a_run_ends_with_the_same_weights(small):
    words = [
        *small,
        "train={steps: 400, rollout: 2, checkpoint_every: 1, validate_every: 9, validate_samples: 2}",
    ]
    expected = tl.run("train", *words, "output=reference", build=tl.PLAIN)
    chance, while_saving = random.Random(1), 0
    for kill in range(50):
        folder = the_run()
        record = folder and (folder / "run.json").stat().st_mtime_ns
        process = tl.start("train", *(["--resume", folder.name] if folder else words), build=tl.PLAIN)
        folder = tl.wait_for(the_run)
        tl.wait_for(lambda: (folder / "run.json").stat().st_mtime_ns != record)  # noqa: B023
        time.sleep(chance.uniform(0, 0.08))
        while kill % 3 == 0 and process.poll() is None and not list(folder.glob(".last.safetensors.*")):
            pass
        process.kill()
        tl.finish(process, -signal.SIGKILL)
        while_saving += bool(list(folder.glob(".last.safetensors.*")))
    result = tl.run("train", "--resume", folder.name, build=tl.PLAIN)
    assert while_saving >= 5
    assert tl.same_tensors(result["checkpoint"], expected["checkpoint"])
    assert tl.same_tensors(folder / "best.safetensors", Path(expected["folder"], "best.safetensors"))
    assert values(folder) == values(expected["folder"])
    assert_rows_are_unique(folder)
    assert not list(folder.glob(".*.safetensors.*"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGHUP])
def test_a_signal_saves_the_last_step_and_two_processes_cannot_share_a_run(small, number):
    build = tl.SANITIZED if number == signal.SIGTERM else tl.PLAIN
    process = tl.start("train", *small, "train.steps=1000000", "--json", build=build)
    folder = tl.wait_for(the_run)
    tl.wait_for(lambda: steps_done(folder) >= 3)
    assert "another process is training" in tl.refused("train", "--resume", folder.name, build=build)
    process.send_signal(number)
    result = json.loads(tl.finish(process)[0])
    saved = tl.run("inspect", folder, build=tl.PLAIN)["step"]
    assert not result["finished"] and result["step"] == steps_done(folder) == saved


def test_the_time_limit_and_the_clock_save_too(small):
    result = tl.run(
        "train",
        *small,
        "train={steps: 1000000, time_limit: 4s, checkpoint_minutes: 0.005, keep_last: 2}",
        "train.checkpoint_every=0",
        "train.validate_every=0",
    )
    assert not result["finished"] and "before the time limit" in result["log"]
    kept = [int(step) for step in tl.run("inspect", result["folder"])["kept_steps"].split(",")]
    assert len(kept) == 2 and 0 < kept[0] < kept[1] == result["step"] == steps_done(Path(result["folder"]))


def test_the_best_checkpoint_outlives_the_last_few(small):
    result = tl.run(
        "train",
        *small,
        "train={steps: 24, lr: 0.1, warmup: 24, validate_every: 1, checkpoint_every: 1, keep_last: 1}",
    )
    step, _ = min(tl.curve(result["folder"], "val_multi_dataset_loss_epoch"), key=lambda row: row[1])
    assert tl.run("inspect", f"{result['folder']}/best.safetensors")["step"] == step < 24
    assert len(list(Path(result["folder"]).glob("*.safetensors"))) == 3


def test_a_file_that_cannot_be_written_leaves_the_previous_checkpoint(unbroken, parent):
    limit = (parent / "last.safetensors").stat().st_size - 1000
    process = tl.start(
        "train",
        "--resume",
        parent,
        "train.steps=32",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    _, err = tl.finish(process, 1)
    assert "File too large. The previous checkpoint is kept" in err and "of step 30" in err
    assert tl.same_tensors(parent / "last.safetensors", unbroken["checkpoint"]) and not list(
        parent.glob(".*part")
    )
    assert tl.run("train", "--resume", parent, "train.steps=32")["finished"]
    assert_rows_are_unique(parent)


def test_a_full_disk_leaves_the_previous_checkpoint(small):
    Path("disk").mkdir()
    script = (
        'mount -t tmpfs -o size=900k none disk || exit 77; "$@"; status=$?; cp -r disk runs; exit $status'
    )
    words = [*small, "output=disk", "train={steps: 20, checkpoint_every: 1, keep_last: 20}"]
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode != 0:
        pytest.skip("this machine allows no private mounts")
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, "sh", tl.PLAIN / "tl-train", *words],
        capture_output=True,
        text=True,
        check=False,
        env={"PATH": "/usr/bin:/bin"},
    )
    if done.returncode == 77:
        pytest.skip("this machine allows no private mounts")
    assert done.returncode == 1 and "No space left on device. The previous checkpoint is kept" in done.stderr
    assert tl.run("train", "--resume", the_run())["step"] == 20


def test_a_corrupted_checkpoint_names_the_steps_to_continue_from(unbroken, parent):
    with (parent / "last.safetensors").open("r+b") as file:
        file.seek(-5000, 2)
        file.write(b"rot")
    message = tl.refused("train", "--resume", parent.name)
    assert "corrupted" in message and "--step" in message and "21, 28" in message
    assert tl.same_tensors(
        tl.run("train", "--resume", parent.name, "--step=28")["checkpoint"], unbroken["checkpoint"]
    )


def test_a_fork_inherits_weights_and_recipe_and_records_its_lineage(parent):
    child = tl.run("fork", "--run-id", parent.name[:5].upper(), "--step", 14, "train.steps=0")
    source = parent / "step-000014.safetensors"
    assert tl.same_tensors(child["checkpoint"], source, "model.")
    grandchild = tl.run("fork", "--run-id", child["run_id"], "train.steps=2", "domains.alps.thinning=2")
    report = tl.run("inspect", grandchild["checkpoint"])
    assert (
        report["recipe"]["train.rollout"],
        report["recipe"]["train.lr"],
        report["graph"]["regional_points"],
    ) == (2, 3e-3, 30)
    assert report["parent"]["run_id"] == child["run_id"]
    elder = report["parent"]["parent"]
    assert (elder["run_id"], elder["step"], elder["sha256"]) == (
        parent.name,
        14,
        hashlib.sha256(source.read_bytes()).hexdigest(),
    )
    assert parent.name in tl.finish(tl.start("inspect", grandchild["folder"]))[0]


def test_a_fork_can_keep_the_optimiser(parent):
    kept = tl.run("fork", "--run-id", parent.name, "train.steps=0", "train.keep_moments=true")
    assert tl.same_tensors(kept["checkpoint"], parent / "last.safetensors", "optimiser.")
    assert tl.run("inspect", kept["checkpoint"])["optimiser_step"] == 30
    assert not tl.tensors(
        tl.run("fork", "--run-id", parent.name, "train.steps=0")["checkpoint"], "optimiser."
    )


def test_a_fork_that_finds_nothing_says_where_it_looked(parent):
    message = tl.refused("fork", "--run-id", "feedface")
    assert str(Path("runs").resolve()) in message and "no server is set" in message
    assert "it has the steps: 0, 7, " in tl.refused("fork", "--run-id", parent.name, "--step", 8)
    assert "not a run id" in tl.refused("fork", "--run-id", f"../runs/{parent.name}", status=2)
    shutil.copytree(parent, f"runs/{parent.name[:8]}-twin")
    assert "give more of it" in tl.refused("fork", "--run-id", parent.name[:8])


def test_a_fork_finds_anemois_folders_and_follows_its_offline_ids(odd):
    folder = Path("theirs/checkpoint/1234abcd-5678")
    folder.mkdir(parents=True)
    shutil.copy(odd[0], folder / "last.ckpt")
    shutil.copy(odd[0], folder / "anemoi-by_step-epoch_000-step_000001.ckpt")
    params = Path("theirs/logs/mlflow/7/99887766/params")
    params.mkdir(parents=True)
    (params / "metadata.run_id").write_text(folder.name)
    direct = tl.run(
        "fork", "--run-id", "1234", "--search", "theirs", "--step", 1, *odd[1:], "train.keep_moments=true"
    )
    assert direct["parent"]["path"].endswith("step_000001.ckpt")
    recipe = tl.run("inspect", direct["folder"])["recipe"]
    assert (recipe["train.rollout"], recipe["train.steps"], recipe["train.batch"]) == (2, 1, 1)
    resumed_child = tl.run("fork", "--run-id", "998877", "--search", "theirs/checkpoint", *odd[1:])
    assert resumed_child["parent"]["path"].endswith("1234abcd-5678/last.ckpt")

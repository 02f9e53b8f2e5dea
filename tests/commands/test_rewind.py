"""A run that takes another course leaves none of the old one in its journal or on its MLflow run."""

import json
import shutil
import signal
from pathlib import Path

import pytest
import servers
import tl
from servers import comparable

pytestmark = pytest.mark.xdist_group("mlflow")
SCHEDULE = "train={steps: 8, checkpoint_every: 2, validate_every: 4, validate_samples: 1, keep_last: 9}"


def plain(*words, **options):
    return tl.run(*words, build=tl.PLAIN, **options)


def course(folder):
    """The rows that do not depend on the machine."""
    rows = (row for row in tl.rows(folder) if not row["key"].startswith(("system/", "throughput/")))
    return sorted((row["key"], row["step"], row["value"]) for row in rows)


def lines(path):
    return Path(path).read_text().splitlines()


def sync(folder, uri, *words, **options):
    return tl.run("sync", folder, "--uri", uri, *words, **options)["runs"][0]["mlflow_run_id"]


def current_run(server, folder):
    """The one run with the folder's id, which must have the journal's rows and no others."""
    (run,) = server.tagged("tlkit.run_id", folder.name)
    assert comparable(server.rows(run["run_id"])) == comparable(tl.rows(folder))
    return run


@pytest.fixture(scope="module")
def trained(small, tmp_path_factory):
    return plain("train", *small, SCHEDULE, f"output={tmp_path_factory.mktemp('trained')}")["folder"]


@pytest.fixture
def folder(trained, mlflow_server):
    """A copy of that run, which the server does not have."""
    yield Path(shutil.copytree(trained, Path("runs", Path(trained).name)))
    for tag in ("tlkit.run_id", "tlkit.former_run_id", "tlkit.parent.run_id"):
        for run in mlflow_server.tagged(tag, Path(trained).name):
            mlflow_server.post("runs/delete", run_id=run["run_id"])


def put_back_to_step_two(folder):
    """As a kill leaves a run whose last checkpoint is that of step 2."""
    (folder / "step-000002.safetensors").replace(folder / "last.safetensors")
    for name in ("best", "step-000004", "step-000006", "step-000008"):
        (folder / f"{name}.safetensors").unlink()
    record = json.loads((folder / "run.json").read_text())
    record.update(status="RUNNING", step=2, weights_step=2, weights_file="last.safetensors")
    (folder / "run.json").write_text(json.dumps(record))


def test_a_live_rewind_replaces_the_run_and_each_fork_keeps_its_true_parent(mlflow_server, small, folder):
    server, before = mlflow_server, lines(folder / "metrics.jsonl")
    old = sync(folder, server.uri, "--checkpoint")
    early, late, unsent = (
        plain("fork", "--run-id", folder.name, "--step", step, "train.steps=0")["folder"]
        for step in (2, 6, 8)
    )
    early, late = (sync(fork, server.uri) for fork in (early, late))
    shutil.copy(folder / "last.safetensors", "old.safetensors")

    plain("train", "--resume", folder, "--step=2", "train.steps=6", f"mlflow.uri={server.uri}")
    sync(folder, server.uri)  # a busy machine may have needed longer than training waits
    assert course(folder) == course(plain("train", *small, SCHEDULE, "train.steps=6")["folder"])
    (moved,) = folder.glob("abandoned/**/metrics-1.jsonl")
    assert lines(moved) == [line for line in before if json.loads(line)["step"] > 2]

    new, former = current_run(server, folder), server.run(old)
    assert (new["status"], new["tags"]["tlkit.replaces"]) == ("FINISHED", old)
    assert (former["status"], former["tags"]["tlkit.replaced_by"]) == ("KILLED", new["run_id"])
    assert former["run_name"] == f"{folder.name} (abandoned after step 2)"
    parents = [server.run(fork)["tags"]["forkedRunId"] for fork in (early, late, sync(unsent, server.uri))]
    assert parents == [new["run_id"], old, old]

    words = ["train.steps=0", f"mlflow={{uri: '{server.uri}', live: false}}"]
    for run_id, weights in ((old, "old.safetensors"), (new["run_id"], folder / "last.safetensors")):
        assert tl.same_tensors(plain("fork", "--run-id", run_id, *words)["checkpoint"], weights, "model.")


def test_a_replacement_survives_a_kill_at_each_write(mlflow_server, folder):
    server, writes, process = mlflow_server, set(), None

    def kill_after_a_new_write(request):
        reply = request.forward()
        is_write = request.command == "POST" and not request.path.endswith("search")
        if process and is_write and (request.path, request.body) not in writes:
            writes.add((request.path, request.body))
            if not request.path.endswith("runs/create"):  # after which a sync waits for ten seconds
                process.kill()
        return reply

    with servers.proxy(server, kill_after_a_new_write) as uri:
        old = sync(folder, uri, build=tl.PLAIN)
        plain("train", "--resume", folder, "--step=2", "train.steps=6")
        while not process or process.returncode != 0:
            process = tl.start("sync", folder, "--uri", uri, build=tl.PLAIN)
            _, err = process.communicate()
            assert process.returncode in (0, -signal.SIGKILL), err
    assert len(writes) >= 8
    assert server.run(old)["tags"]["tlkit.replaced_by"] == current_run(server, folder)["run_id"]


def test_a_rewind_reaches_the_server_without_its_state_and_a_stale_copy_is_refused(mlflow_server, folder):
    server = mlflow_server
    old = sync(folder, server.uri)
    stale = Path(shutil.copytree(folder, Path("stale", folder.name)))
    plain("train", "--resume", folder, "--step=2", "train.steps=6")
    (folder / "mlflow.json").unlink()
    assert sync(folder, server.uri) != old

    assert "later course" in tl.refused("sync", stale, "--uri", server.uri)
    (stale / "mlflow.json").unlink()
    assert "later course" in tl.refused("sync", stale, "--uri", server.uri)
    current_run(server, folder)


def test_a_server_that_never_had_the_abandoned_rows_keeps_its_run(mlflow_server, folder):
    journal = folder / "metrics.jsonl"
    whole = lines(journal)
    journal.write_text("".join(f"{line}\n" for line in whole if json.loads(line)["step"] <= 2))
    first = sync(folder, mlflow_server.uri)
    journal.write_text("".join(f"{line}\n" for line in whole))

    plain("train", "--resume", folder, "--step=2", "train.steps=6")
    assert [sync(folder, mlflow_server.uri) for _ in range(2)] == [first, first]
    current_run(mlflow_server, folder)


def test_a_crash_before_the_journal_was_replaced_is_no_rewind(mlflow_server, folder):
    first = sync(folder, mlflow_server.uri)
    finished = Path(shutil.copytree(folder, "finished"))
    plain("train", "--resume", finished, "--step=2", "train.steps=6")
    shutil.copy(finished / "rewinds.json", folder)
    assert sync(folder, mlflow_server.uri) == first

    plain("train", "--resume", folder, "--step=4", "train.steps=6")
    assert sync(folder, mlflow_server.uri) != first
    assert current_run(mlflow_server, folder)["tags"]["tlkit.rewinds"] == "1"


@pytest.mark.parametrize("steps", [8, 6, 2])
def test_a_plain_resume_keeps_only_the_rows_that_it_repeats(mlflow_server, small, folder, steps):
    """Another number of steps gives other rates, and so other weights."""
    put_back_to_step_two(folder)
    before, first = lines(folder / "metrics.jsonl"), sync(folder, mlflow_server.uri)
    plain("train", "--resume", folder, f"train.steps={steps}")
    assert course(folder) == course(plain("train", *small, SCHEDULE, f"train.steps={steps}")["folder"])
    kept = [line for path in folder.glob("**/metrics*.jsonl") for line in lines(path)]
    assert set(kept) >= set(before) and len(set(kept)) == len(kept)

    assert (sync(folder, mlflow_server.uri) == first) == (steps == 8)
    current_run(mlflow_server, folder)


def test_steps_that_are_repeated_with_other_rounding_are_no_new_course(folder):
    put_back_to_step_two(folder)
    before = course(folder)
    tl.run("train", "--resume", folder, "train.tile=9")
    assert course(folder) == before and not (folder / "abandoned").exists()

"""Runs by their ids, and side by side."""

import json
import shutil
import signal
from pathlib import Path

import pytest
import tl

FAST = {"build": tl.PLAIN}


@pytest.fixture(scope="module")
def family(tmp_path_factory, small):
    """Two runs from scratch. The first has two forks, of which the first has one too."""
    runs = tmp_path_factory.mktemp("family") / "runs"
    words = ["train.steps=1", "train.validate_samples=1", f"output={runs}"]
    ids = {"root": tl.run("train", *small, *words, **FAST)["run_id"]}
    ids["other"] = tl.run("train", *small, *words, "train.seed=5", "mlflow.run_name=a\x1bb", **FAST)["run_id"]
    for name, parent, setting in [
        ("slow", "root", "train.lr=1e-4"),
        ("long", "root", "train.rollout=2"),
        ("child", "slow", "train.batch=1"),
    ]:
        ids[name] = tl.run("fork", "--run-id", ids[parent], setting, f"output={runs}", **FAST)["run_id"]
    return runs, ids


@pytest.fixture
def ids(family):
    shutil.copytree(family[0], "runs")
    return family[1]


def test_every_command_takes_an_id_for_a_checkpoint(ids):
    short, folder = ids["slow"][:8], f"runs/{ids['slow']}"
    sha256 = tl.run("inspect", folder, **FAST)["sha256"]
    assert tl.run("inspect", short.upper())["sha256"] == sha256
    assert tl.run("warmstart", short, "train.steps=0", "output=new", **FAST)["parent"]["sha256"] == sha256
    assert tl.run("plan", short, **FAST)["parameters"] == tl.run("plan", folder, **FAST)["parameters"]
    assert tl.run("graph", short, "--compare", ids["root"], **FAST)["log"].count("run    ") == 2
    assert folder in tl.run("export", short, "--output=model.ckpt", **FAST)["log"]
    by_id, by_path = (tl.forecast(word, date="2001-01-07", **FAST)["msl"] for word in (short, folder))
    assert (by_id == by_path).all()
    verified = tl.run("verify", ids["root"][:6], short, "--steps=1", "--variables=msl", **FAST)
    assert [model["name"] for model in verified["models"]] == [ids["root"][:8], short]
    assert "names no server" in tl.refused("sync", short, status=2, **FAST)


def test_an_id_is_protected_as_an_input_and_yields_to_a_file(ids):
    short = ids["slow"][:8]
    target = f"runs/{ids['slow']}/last.safetensors"
    assert "which this command reads" in tl.refused(
        "graph", short, f"--output={target}", "--overwrite", status=2, **FAST
    )
    shutil.copy(f"runs/{ids['root']}/last.safetensors", short)
    assert tl.run("inspect", short, **FAST)["run_id"] == ids["root"]
    assert "found no weights for run 0000-0000" in tl.refused("plan", "0000-0000", **FAST)


def test_runs_are_listed_as_a_tree_with_what_sets_them_apart(ids):
    rows = tl.run("inspect", "runs")["runs"]
    order = [("root", 0), ("slow", 1), ("child", 2), ("long", 1), ("other", 0)]
    assert [(row["run_id"], row["depth"]) for row in rows] == [(ids[name], depth) for name, depth in order]
    assert [row["settings"] for row in rows[:3]] == [
        {"train.seed": 1},
        {"train.lr": 1e-4},
        {"train.batch": 1},
    ]
    assert rows[4]["settings"] == {"train.seed": 5} and next(iter(rows[3]["settings"])) == "train.rollout"
    assert {row["status"] for row in rows} == {"FINISHED"}
    best = tl.run("inspect", f"runs/{ids['long']}/best.safetensors", **FAST)
    assert rows[3]["best"] == best["validation"] and rows[3]["best"]["loss"] == best["best"]["loss"]

    text, _ = tl.complete("inspect", ["runs"], 0)
    for line in (f"\n├─ {ids['slow'][:8]}", f"\n│  └─ {ids['child'][:8]}", f"\n└─ {ids['long'][:8]}"):
        assert line in text
    assert "train.lr=0.0001" in text and "RMSE in alps" in text and "a b" in text and "\x1b" not in text


def test_damaged_runs_and_circles_hide_no_other_run(ids):
    Path(f"runs/{ids['other']}/run.json").write_text("{")
    record = Path(f"runs/{ids['root']}/run.json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "parent": {"run_id": ids["child"]}}))
    Path("runs").rename("old")
    listed = tl.run("inspect", "old")
    assert len(listed["runs"]) == 4 and ids["other"] in listed["unreadable"][0]
    assert tl.run("inspect", "runs", "old", **FAST)["runs"] == listed["runs"]
    assert "there is no folder runs" in tl.refused("inspect", "runs", **FAST)


def test_a_run_that_was_killed_is_not_listed_as_running(small):
    process = tl.start("train", *small, "train.steps=100000", **FAST)
    try:
        tl.wait_for(lambda: list(Path().glob("runs/[0-9a-f]*/run.json")))
        assert tl.run("inspect", "runs", **FAST)["runs"][0]["status"] == "RUNNING"
    finally:
        process.kill()
    tl.finish(process, -signal.SIGKILL)
    assert tl.run("inspect", "runs", **FAST)["runs"][0]["status"] == "KILLED"

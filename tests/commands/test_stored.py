"""What users stored with a release opens, resumes and forecasts. tests/make_release.py wrote the files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tl

DATA = ["global=global.zarr", "domains.alps.dataset=region.zarr"]
START = "2001-01-04T06"


@pytest.fixture(params=["format-1"])
def expected(request):
    """Copies a release's files into the working folder."""
    shutil.copytree(tl.ROOT / "tests" / "data" / request.param, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def run_in(name):
    return next(Path(name).iterdir())


@pytest.mark.parametrize(
    ("name", "words"), [("base", DATA[:1]), ("stopped", DATA), ("ensemble", [*DATA, "--members", 2])]
)
def test_a_stored_run_gives_the_forecast_that_it_gave(expected, name, words):
    found = tl.forecast(run_in(name), *words, date=START, steps=2)
    for variable, values in np.load(f"{name}.npz").items():
        assert np.abs(found[variable] - values).max() < 1e-3 * values.std()


def test_a_stopped_run_ends_as_it_would_have(expected):
    folder = run_in("stopped")
    before = tl.curve(folder)
    result = tl.run("train", "--resume", folder, *DATA, build=tl.PLAIN)
    assert result["finished"] and result["step"] == 400
    assert result["loss"] == pytest.approx(expected["loss"], rel=1e-3)
    assert result["validation"]["loss"] == pytest.approx(expected["validation"], rel=1e-3)
    curve = tl.curve(folder)
    assert curve[: expected["stopped_at"]] == before and [step for step, _ in curve] == list(range(1, 401))


def test_a_finished_run_is_extended_and_forked(expected):
    folder = run_in("base")
    assert tl.run("train", "--resume", folder, DATA[0], "train.steps=6")["step"] == 6
    fork = tl.run("fork", "--run-id", folder.name, "--search", "base", DATA[0], "train.steps=1")
    assert fork["parent"]["run_id"] == folder.name and fork["tensors"]["new"] == 0


def test_a_stored_graph_is_the_one_that_its_run_trained_on(expected):
    words = [run_in("base"), *DATA, "graph.file=alps.graph", "train.steps=0"]
    made = tl.run("warmstart", *words)["checkpoint"]
    assert tl.same_tensors(made, run_in("ensemble") / "last.safetensors", "graph.encoder")


def test_a_created_dataset_keeps_its_values_and_its_gap(expected):
    point = ["--variable", "2t", "--at=49,6"]
    assert tl.run("inspect", "created.zarr", *point, "--date", "2001-01-01T18")["value"] == 270 + 29 / 4
    assert "2001-01-01T12" in tl.refused("inspect", "created.zarr", *point, "--date", "2001-01-01T12")


def test_a_stored_nowcaster_nowcasts_and_trains_on(expected):
    folder, radar = f"nowcaster/runs/{expected['nowcaster']}", "domains.home.dataset=radar.nc"
    assert Path(tl.run("nowcast", folder, radar, "--members", 1, "--output", "rain.nc")["output"]).exists()
    assert tl.run("train", "--resume", folder, radar, "train.steps=3")["step"] == 3

"""Checkpoints of the releases that test_anemoi_releases.py lacks, and of DestinE's fork (make_older.py)."""

import json
import tarfile

import numpy as np
import pytest
import tl
from anemoi_files import INFERENCE

NAMES = [
    "0.4-graph_transformer",
    "0.6-ensemble",
    "0.7-transformer",
    "0.10-lam",
    "0.14-gnn",
    "0.16-stretched",
    "0.17-ensemble",
]
DOMAINS = ["north", "south"]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("older")
    with tarfile.open(tl.ROOT / "tests" / "data" / "older.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def check(folder, expected, *words):
    """The datasets are found by the checkpoint's own definition."""
    (checkpoint,), expected = folder.glob("*.ckpt"), np.load(folder / expected)
    ours = tl.forecast(checkpoint, *words, date=str(expected["start"]), build=tl.PLAIN)
    inside = expected["cutout_mask"] if "cutout_mask" in expected else slice(None)
    for i, name in enumerate(expected["variables"]):
        error = np.abs(ours[name].ravel() - expected["forecast"][:, i])[inside].max()
        assert error < 2e-4 * expected["stdev"][i], name

    first, last = expected["loss_dates"]
    rollout = json.loads((folder / "case.json").read_text())["rollout"]
    split = f"split={{train: [{first}, {last}], validate: null}}"
    step = f"train={{steps: 1, batch: 1, rollout: {rollout}}}"
    run = tl.run("warmstart", checkpoint, *words, split, step, build=tl.PLAIN)
    assert run["loss"] == pytest.approx(float(expected["loss"]), rel=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_a_release_gives_its_forecast_and_loss(cases, name):
    check(cases / name, "expected.npz")


@pytest.mark.parametrize("domain", DOMAINS)
def test_each_domain_of_the_fork_gives_its_forecast_and_loss(cases, domain):
    check(cases / "multi_domain", f"expected-{domain}.npz", "--domain", domain)


def test_the_forks_model_trains_on_all_its_domains(cases):
    folder = cases / "multi_domain"
    split = "split={train: [2020-01-01T00, 2020-01-01T12], validate: null}"
    words = [split, "train={steps: 2, batch: 1, lr: 1e-12, min_lr: 0}"]
    run = tl.run("warmstart", folder / INFERENCE, *words)
    expected = [float(np.load(folder / f"expected-{domain}.npz")["loss"]) for domain in DOMAINS]
    assert sorted(loss for _, loss in tl.curve(run["folder"])) == pytest.approx(sorted(expected), rel=1e-4)

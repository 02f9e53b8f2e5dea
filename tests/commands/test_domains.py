"""One set of weights on several regions."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tl

pytestmark = pytest.mark.xdist_group("domains")
REGIONS = {"europe": "europe.zarr", "america": "north-america.zarr"}


def era5(names, steps):
    base = tl.shared("era5-base")
    domains = [
        f"domains.{n}={{dataset: '{base / REGIONS[n]}', mesh_level: 4, margin_km: 300}}" for n in names
    ]
    dates = "split={train: [2025-12-01, 2026-01-31], validate: 2026-02}"
    words = [
        f"global={base}/global.zarr",
        *domains,
        dates,
        f"train={{steps: {steps}, batch: 2, lr: 1e-3, warmup: 10}}",
        "train={validate_every: 0, compare_samples: 0}",
    ]
    scores = tl.run("warmstart", base / "last.ckpt", *words, build=tl.PLAIN)["validation"]["scores"]
    return {(s["area"], s["variable"]): s["rmse"] for s in scores if s["area"] != "outside"}


def test_two_regions_together_are_as_good_as_each_alone():
    together, alone = era5(REGIONS, 300), {**era5(["europe"], 150), **era5(["america"], 150)}
    linear_filter = [169, 5.67e-5, 234, 4.38e-5]
    for (key, score), limit in zip(together.items(), linear_filter, strict=True):
        assert score < limit and score < 1.05 * alone[key]


def elsewhere(planet, name, degrees, **selection):
    dataset = tl.select(planet / "region.zarr", str(name), **selection)
    dataset["longitudes"][:] += degrees
    return dataset


@pytest.fixture(scope="module")
def pair(planet, small, tmp_path_factory):
    """The second region has fewer dates, and lacks 10u and tp."""
    path = tmp_path_factory.mktemp("pair") / "east.zarr"
    elsewhere(planet, path, 120, dates=slice(11, None), variables=[0, 1, 2, 4, 5, *range(7, 14)])
    return [*small, f"domains.east={{dataset: '{path}', thinning: 2, loss_share: 0.5}}"]


@pytest.fixture(scope="module")
def both(pair, tmp_path_factory):
    schedule = (
        "train={steps: 12, checkpoint_every: 1, keep_last: 20, weight_decay: 0.5, warmup: 0, average: 0.5}"
    )
    return tl.run("train", *pair, schedule, f"output={tmp_path_factory.mktemp('both')}")


def steps_of(folder, name):
    return [step for step, _ in tl.curve(folder, f"train_loss/{name}")]


def test_domains_come_in_proportion_to_their_length_or_weight(pair, both):
    assert "from 22 + 11 samples" in both["log"]
    assert steps_of(both["folder"], "east") == [2, 5, 8, 11] and len(steps_of(both["folder"], "alps")) == 8
    weighted = tl.run("train", *pair, "domains.alps.weight=1", "domains.east.weight=5")
    assert len(steps_of(weighted["folder"], "east")) == 5
    assert "give all or none" in tl.refused("train", *pair, "domains.alps.weight=1", status=2)


def test_an_idle_domains_tensors_do_not_move(both):
    def moved(prefix, step):
        return not tl.same_tensors(
            *(f"{both['folder']}/step-{s:06}.safetensors" for s in (step - 1, step)), prefix
        )

    for kind in ("model", "optimiser.mean", "optimiser.latest"):
        assert [step for step in range(3, 13) if moved(f"{kind}.domains.east.", step)] == [5, 8, 11]
    assert moved("model.encoder.", 5) and moved("model.encoder.", 6)


def test_what_a_domain_lacks_is_masked_in_its_region(both):
    assert "masked      10u, tp" in both["log"]
    scored = {(s["domain"], s["area"], s["variable"]) for s in both["validation"]["scores"]}
    assert {("alps", "alps", "tp"), ("east", "outside", "tp"), ("east", "east", "2t")} <= scored
    assert ("east", "east", "tp") not in scored and ("east", "east", "10u") not in scored
    losses = [tl.curve(both["folder"], f"val_loss/{name}")[-1][1] for name in ("alps", "east")]
    assert both["validation"]["loss"] == pytest.approx(np.mean(losses))
    assert "choose one with --domain" in tl.refused(
        "forecast", both["folder"], "--date=2001-01-07", "--output=f.nc", status=2
    )
    found = tl.forecast(both["folder"], "--domain=east", date="2001-01-07", steps=3)
    for name in ("10u", "tp"):
        assert np.isnan(found[name][:, :30]).all() and np.isfinite(found[name][:, 30:]).all()
    assert np.isfinite(found["2t"]).all()


def test_a_variable_that_no_domain_has_is_an_error(planet, pair):
    elsewhere(planet, "poor.zarr", 0, variables=[0, 1, 2, *range(4, 14)])
    assert "lacks variables that the model needs: 10u;" in tl.refused(
        "train", *pair, "domains.alps.dataset=poor.zarr"
    )
    assert tl.run("train", *pair, "domains.east=null", "domains.alps={dataset: poor.zarr, may_lack: 10u}")[
        "finished"
    ]


def test_several_domains_resume_bit_for_bit(both):
    folder = shutil.copytree(both["folder"], Path("runs", both["run_id"]))
    assert tl.same_tensors(tl.run("train", "--resume", folder, "--step", 4)["checkpoint"], both["checkpoint"])
    assert "domains.east differs" in tl.refused("train", "--resume", folder, "domains.east=null", status=2)


@pytest.mark.parametrize("choice", ["--domain=east", "domains.alps=null"])
def test_a_fork_to_one_domain_forecasts_as_its_parent(both, choice):
    fork = tl.run(
        "fork", "--run-id", both["run_id"], "--search", Path(both["folder"]).parent, choice, "train.steps=0"
    )
    assert fork["tensors"]["remapped"] == 0 and "5  learned rows of a domain" in fork["log"]
    ours, theirs = (
        tl.forecast(run["folder"], "--domain=east", date="2001-01-07", steps=2) for run in (fork, both)
    )
    assert all(np.array_equal(ours[name], theirs[name], equal_nan=True) for name in ours)


def test_a_fork_to_an_unseen_domain_takes_rows_from_all_that_have_them(planet, both):
    elsewhere(planet, "west.zarr", -110)
    fork = tl.run("warmstart", both["checkpoint"], "domains.west.dataset=west.zarr", "train.steps=0")
    ours = tl.tensors(fork["checkpoint"])
    assert list(tl.run("inspect", fork["folder"])["graph"].values())[1] == 99
    # No global point is new: those under the one region come from the other's graph.
    assert f"learned.points: {len(ours['graph.points']) - 99} rows copied" in fork["log"]
    assert tl.run("warmstart", fork["checkpoint"], "train.steps=2")["finished"]

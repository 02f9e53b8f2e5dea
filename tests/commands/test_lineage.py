"""Scores on dates of training are marked, whoever in the lineage trained on them."""

import hashlib
import shutil
from pathlib import Path

import pytest
import tl
from faults import era5

JANUARY, FEBRUARY = "split.validate=[2026-01-10, 2026-01-12]", "split.validate=[2026-02-10, 2026-02-12]"


def marked(checkpoint, *words):
    result = tl.run("verify", checkpoint, *words, "--steps=1", "--variables=msl", build=tl.PLAIN)
    (model,) = result["models"]
    assert ("too good" in result["log"]) == bool(model["trained_on_these_dates"])
    return model["trained_on_these_dates"]


def days(key, first, last):
    return f"{key}=[2001-01-0{first}, 2001-01-0{last}]"


def test_an_anemoi_base_is_marked_on_its_own_months_and_so_is_its_fine_tune():
    base, _, globe, _ = era5()
    assert [marked(base, globe, period) for period in (JANUARY, FEBRUARY)] == [True, False]
    tuned = tl.run("warmstart", *era5("split.train=2025-12", JANUARY, "train.steps=1"), build=tl.PLAIN)
    assert tuned["trained_on_validation_dates"] and "too good" in tuned["log"]
    assert [marked(tuned["folder"], period) for period in (JANUARY, FEBRUARY)] == [True, False]


def test_a_grandparents_dates_count_when_its_files_are_gone(small):
    first = tl.run("train", *small, "split=null", days("split.train", 1, 2), build=tl.PLAIN)
    second = tl.run("fork", "--run-id", first["run_id"], days("split.train", 3, 4), build=tl.PLAIN)
    shutil.rmtree(first["folder"])
    third = tl.run(
        "fork", "--run-id", second["run_id"], days("split.train", 5, 6), days("split.validate", 1, 2)
    )
    shutil.rmtree(second["folder"])
    assert [row["run_id"] for row in third["validation_overlaps"]] == [first["run_id"]]
    assert [marked(third["folder"], days("split.validate", day, day + 1)) for day in (1, 3, 7)] == [
        True,
        True,
        False,
    ]


def test_an_earlier_stage_and_another_domain_count(planet, small):
    assert tl.run("train", *small, build=tl.PLAIN)["trained_on_validation_dates"] is False
    Path("stages.yaml").write_text(
        "stages:\n  a: {split: {train: 2001-01}}\n  b: {split: {train: 2001-01-01}}\n"
    )
    staged = tl.run(
        "train", *small[:4], small[-1], "stages.yaml", days("split.validate", 7, 8), build=tl.PLAIN
    )
    assert staged["stage"] == "b" and staged["trained_on_validation_dates"]

    twin = [
        f"domains.twin.dataset={planet}/region.zarr",
        days("domains.twin.train", 5, 8),
        days("domains.twin.validate", 1, 2),
    ]
    both = tl.run("train", *small, *twin, build=tl.PLAIN)
    overlaps = {(row["validated_domain"], row["domain"]) for row in both["validation_overlaps"]}
    assert overlaps == {("alps", "twin"), ("twin", "alps")}


def test_a_fork_from_a_live_run_has_the_step_and_the_hash_of_one_checkpoint(small):
    schedule = "train={steps: 1000000, time_limit: 2m, checkpoint_every: 1, keep_last: 100000}"
    live = tl.start("train", *small, schedule, "split=null", "output=live", build=tl.PLAIN)
    try:
        (folder,) = tl.wait_for(
            lambda: [path.parent for path in Path().glob("live/[!.]*/step-*2.safetensors")][:1]
        )
        parents = [tl.run("warmstart", folder, "train.steps=0", build=tl.PLAIN)["parent"] for _ in range(3)]
    finally:
        live.terminate()
        tl.finish(live)
    for parent in parents:
        (file,) = [path for path in folder.glob("step-*") if int(path.stem[5:]) == parent["step"]]
        assert parent["sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()


def test_a_base_is_interpolated_to_the_region_as_well_as_by_a_cubic():
    """A plane through the nearest points gives 184 Pa, and a bicubic spline 168."""
    base, recipe, *data = era5()
    scores = tl.run("verify", base, recipe, *data, "--steps=1", "--variables=msl", build=tl.PLAIN)["scores"]
    assert scores[0]["area"] == "europe" and scores[0]["rmse"] == pytest.approx(168, abs=2)

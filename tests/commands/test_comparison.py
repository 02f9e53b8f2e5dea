"""What a fine-tune shows of itself: the balance of its loss, and its scores beside those of its base."""

import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tl
import zarr

BRIEF = ["train={steps: 2, batch: 1}"]
SCALES = "domains.alps.error_scales."


def run(command, *words, **options):
    return tl.run(command, *words, build=tl.PLAIN, **options)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A global base, and the settings of a fine-tune."""
    folder = tmp_path_factory.mktemp("world")
    run("dataset", "simulate", folder, "--days", 16, "--grid", 4, "--rows", 9, "--columns", 11)
    split = "split={train: [2001-01-01, 2001-01-05], validate: [2001-01-06, 2001-01-16]}"
    model = ["model={channels: 8, heads: 1, layers: 1}", "graph.mesh_level=1", "train={steps: 10, batch: 1}"]
    base = run("train", f"global={folder}/global.zarr", split, *model, f"output={folder}/runs")
    return [base["checkpoint"], f"domains.alps={{dataset: {folder}/region.zarr, mesh_level: 2}}", split]


def recipe_of(result):
    return run("inspect", result["checkpoint"])["recipe"]


def scales_of(result):
    return {key.removeprefix(SCALES): s for key, s in recipe_of(result).items() if key.startswith(SCALES)}


def by_cell(rows):
    return {(row["area"], row["variable"], row["lead_hours"]): row for row in rows}


@pytest.fixture
def wild(world):
    """Regional tp varies far more than global tp, and more still on the dates of the validation."""
    source = Path(world[0]).parents[2]
    region = tl.copy_dataset(source / "region.zarr", "wild.zarr")
    tp = region.attrs["variables"].index("tp")
    region["data"][:20, tp] *= 3
    region["data"][20:, tp] *= 9
    deviation = region["data"][1:19, tp].std() / zarr.open_group(str(source / "global.zarr"))["stdev"][tp]
    unchecked = "data={check_statistics: false, check_dates: false}"
    return [*world, "domains.alps.dataset=wild.zarr", unchecked, *BRIEF], deviation


def test_a_wild_variable_is_scaled_in_the_region_by_its_training_dates(wild):
    words, deviation = wild
    balanced, plain = run("warmstart", *words), run("warmstart", *words, "loss.balance=false")
    scales = scales_of(balanced)
    assert scales["tp"] == pytest.approx(deviation / 1.5, rel=0.2) and scales["tp"] > 3
    assert scales["z_500"] == 1 and not scales_of(plain)
    assert not scales_of(run("warmstart", *words, "loss.weights.msl=2"))
    shares = [float(re.search(r"loss shares.* tp ([\d.]+)%", r["log"])[1]) for r in (balanced, plain)]
    assert shares[0] < shares[1]

    # A fork keeps the scales, whatever its dates.
    fork = ["--run-id", balanced["run_id"], "split.train=[2001-01-06, 2001-01-16]"]
    assert scales_of(run("fork", *fork)) == scales


@pytest.mark.parametrize(("function", "degree"), [("mse", 2), ("mae", 1), ("crps", 1)])
def test_a_scale_is_a_weight_that_holds_only_in_the_region(world, function, degree):
    words = [*world, *BRIEF, f"loss.function={function}", "train={tile: 64, validate_samples: 2}"]
    words += ["ensemble.members=2"] * (function == "crps")
    scaled = run("warmstart", *words, f"{SCALES}2t=4")
    inside = f"loss.parts.inside={{function: {function}, points: region, weights: {{2t: {4**-degree}}}}}"
    in_parts = run("warmstart", *words, "loss.points=outside", inside)
    for key in ("train_multi_dataset_loss_step", "val_multi_dataset_loss_epoch", "gradient_norm"):
        np.testing.assert_allclose(*(tl.curve(r["folder"], key) for r in (scaled, in_parts)), rtol=1e-4)


def test_a_run_validates_ten_times_beside_its_base_and_trains_as_without(world):
    words = [*world, "train={steps: 50, batch: 14, lr: 3e-3, rollout: 1}"]
    result = run("warmstart", *words)
    folder = Path(result["folder"])
    assert tl.same_tensors(
        result["checkpoint"], run("warmstart", *words, "split.validate=null")["checkpoint"]
    )

    assert [step for step, _ in tl.curve(folder, "val_rmse_over_base/alps/4")] == list(range(0, 51, 5))
    for name in ("base", "persistence"):
        levels = [v for _, v in tl.curve(folder, f"val_alps_rmse_outside_{name}_metric/alps/2t/4")]
        assert levels == pytest.approx([levels[0]] * 11) and levels[0] > 0

    # The result is of every date, as if the run had no curves.
    plain = run("warmstart", result["checkpoint"], "train.steps=0", world[2])["validation"]
    assert result["validation"]["forecasts"] == plain["forecasts"] > 40
    assert result["validation"]["scores"] == plain["scores"]
    for name, element, count in [("maps.svg", "image", 7 * 5), ("spectra.svg", "svg", 7)]:
        assert len(ElementTree.parse(folder / name).findall(f".//{{*}}{element}")) == count

    # A fork chooses for its own length, and a very short one validates as if it had no base.
    fork = run("fork", "--run-id", result["run_id"], *BRIEF)
    assert [step for step, _ in tl.curve(fork["folder"], "val_multi_dataset_loss_epoch")] == [0, 2]
    assert fork["validation"]["forecasts"] > 40 and fork["comparison"]["scores"] == []


def test_the_closing_validation_counts_the_compared_forecasts_once(world):
    result = run("warmstart", *world, "train={steps: 1, batch: 1, rollout: 4, compare_samples: 5}")
    plain = run("warmstart", result["checkpoint"], "train={steps: 0, rollout: 4}", world[2])["validation"]
    assert result["validation"]["forecasts"] == plain["forecasts"] > 30
    assert result["validation"]["loss"] == pytest.approx(plain["loss"], rel=1e-12)
    for one, other in zip(result["validation"]["scores"], plain["scores"], strict=True):
        assert one == pytest.approx(other, rel=1e-12)


def test_the_verdicts_are_those_of_tl_verify(world):
    words = [*world, "train={steps: 6, batch: 1, lr: 3e-3, validate_samples: 1, compare_samples: 99}"]
    out, _ = tl.complete("warmstart", words, 0, build=tl.PLAIN)
    (folder,) = Path("runs").iterdir()
    comparison = run("train", "--resume", folder)["comparison"]
    verified = run("verify", world[0], folder, "--names=base,model")
    assert comparison["forecasts"] == verified["starts"]

    rows = by_cell(comparison["scores"])
    for name in ("model", "base", "persistence"):
        theirs = by_cell(row for row in verified["scores"] if row["model"] == name)
        for cell, row in rows.items():
            assert row[name] == pytest.approx(theirs[cell]["rmse"], rel=1e-4)
    differences = by_cell(
        d for d in verified["differences"] if (d["against"], d["metric"]) == ("base", "rmse")
    )
    for cell, row in rows.items():
        low, high = differences[cell]["low"], differences[cell]["high"]
        assert [row["low"], row["high"]] == pytest.approx([low, high], abs=1e-4 * row["base"])
        assert row["verdict"] == ("better" if high < 0 else "worse" if low > 0 else "undecided")
        area = "outside alps" if row["area"] == "outside" else "alps"
        assert re.search(rf"^{row['verdict']} +{area}:(.|\n )* {row['variable']}\b", out, re.MULTILINE)
    assert len({row["verdict"] for row in rows.values()}) > 1


def test_a_resumed_run_needs_its_base_no_more_and_shards_agree(world):
    shutil.copy(world[0], "base.safetensors")
    words = ["base.safetensors", *world[1:], "variables.drop=10u", "variables.rename.2t=t2m"]
    words.append(
        "train={steps: 2, batch: 2, warmup: 0, cosine_steps: 2, validate_samples: 2, compare_samples: 5}"
    )
    sharded = run("warmstart", *words, "parallel.shards=2", ranks=2)
    begun = run("warmstart", *words, "train.steps=1")
    Path("base.safetensors").unlink()
    resumed = run("train", "--resume", begun["folder"], "train.steps=2")

    assert resumed["comparison"]["step"] == 2 and len(resumed["comparison"]["scores"]) == 2 * 6 * 4
    for one, other in zip(resumed["comparison"]["scores"], sharded["comparison"]["scores"], strict=True):
        assert [one["model"], one["base"]] == pytest.approx([other["model"], other["base"]], rel=1e-3)


def test_a_base_that_cannot_forecast_says_why_and_training_goes_on(world, planet):
    """The run has another global grid, and the base's own data ends before the validation."""
    tl.select(Path(world[0]).parents[2] / "global.zarr", "early.zarr", dates=slice(20))
    base = run("warmstart", world[0], "global=early.zarr", "train.steps=0")["checkpoint"]
    words = [f"global={planet}/global.zarr", "split.validate=2001-01-08", "train.compare_samples=1", *BRIEF]
    result = run("warmstart", base, *words)
    assert result["finished"] and result["comparison"]["scores"] == []
    assert "not compared with the base: the graph of" in result["comparison"]["notes"][0]
    assert "warning     the base cannot forecast" in result["log"]
    assert (Path(result["folder"]) / "maps.svg").exists()


def test_the_sharp_recipe_adds_the_term_of_the_amse_that_ignores_phases(world):
    words = [world[0], tl.ROOT / "recipes" / "sharp.yaml", *world[1:], *BRIEF, "train.validate_samples=1"]
    folder = run("warmstart", *words, "loss.parts.amse.weight=4")["folder"]
    amplitudes, whole = (
        tl.curve(folder, f"val_loss_parts/{p}")[0][1] for p in ("amplitude_spectrum", "amse")
    )
    assert 0 < amplitudes < whole

"""A date that cannot be weather counts as missing, and data that has changed is refused."""

import signal
from pathlib import Path

import numpy as np
import pytest
import tl
from faults import Copy, era5


def spoil(planet, part, name, dates, value, points=slice(None), path="bad.zarr"):
    """The setting that puts a damaged copy in the dataset's place, and the first damaged date."""
    bad = Copy(planet / f"{part}.zarr", path)
    bad[name][np.atleast_1d(dates), points] = value
    key = "global" if part == "global" else "domains.alps.dataset"
    return f"{key}={bad.save()}", bad.dates[np.atleast_1d(dates)[0]]


def damaged(result):
    return [(entry["date"], entry["variable"]) for entry in result["damaged_dates"]]


def test_the_main_job_survives_a_damaged_date_of_each_dataset():
    europe, globe = (
        Copy(tl.shared("era5-base/europe.zarr")),
        Copy(tl.shared("era5-base/global.zarr"), "g.zarr"),
    )
    europe["msl"][100] = 0
    globe["msl"][40, 7] = 9.999e20
    result = tl.run("warmstart", *era5(europe=europe.save(), globe=globe.save()), build=tl.PLAIN)
    scores = {(s["area"], s["variable"]): s["rmse"] for s in result["validation"]["scores"]}
    assert scores["europe", "msl"] < 140
    assert damaged(result) == [(globe.dates[40], "msl"), (europe.dates[100], "msl")]


ONE = slice(5, 6)
DAMAGE = {
    "zero": ("region", "msl", 0, slice(None), "impossible"),
    "marker": ("global", "t_850", 9.999e20, ONE, "impossible"),
    "small marker": ("region", "10u", -9999, ONE, "impossible"),
    "infinite": ("global", "tp", np.inf, ONE, "impossible"),
    "negative rain": ("region", "tp", -1, ONE, "impossible"),
    "NaN": ("region", "2t", np.nan, ONE, "NaN in the input"),
    "NaN forcing": ("global", "z", np.nan, ONE, "NaN in the input"),
    "calm": ("global", "10v", 0, slice(None), "at every point"),
    "half written": ("global", "10u", 0, slice(200), "= 0 at 5"),
}


@pytest.fixture(scope="module")
def clean(small, tmp_path_factory):
    return tl.run(
        "train", *small, "train.steps=12", f"output={tmp_path_factory.mktemp('runs')}", build=tl.PLAIN
    )


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_named_counted_and_logged(planet, small, clean, kind):
    part, name, value, points, reason = DAMAGE[kind]
    setting, date = spoil(planet, part, name, 9, value, points)
    result = tl.run(
        "train", *small, setting, "train.steps=12", build=tl.SANITIZED if kind == "NaN" else tl.PLAIN
    )
    assert damaged(result) == [(date, name)] and reason in result["damaged_dates"][0]["reason"]
    assert result["log"].count(date) == 1
    assert tl.curve(result["folder"], "data/damaged_dates")[-1] == (12, 1)
    assert result["validation"]["loss"] == pytest.approx(clean["validation"]["loss"], rel=0.1)


def test_what_the_damage_is_does_not_reach_the_weights(planet, small):
    base = tl.run("train", *small, "train.steps=0", build=tl.PLAIN)["folder"]
    runs = []
    for value in (0, np.nan, 9.999e20):
        setting, _ = spoil(planet, "region", "msl", 9, value, path=f"{value}.zarr")
        runs.append(tl.run("warmstart", base, setting, *small[-2:], "train.steps=12", build=tl.PLAIN))
    assert all(tl.same_tensors(runs[0]["checkpoint"], run["checkpoint"]) for run in runs[1:])


def test_a_cloudburst_and_a_deep_storm_are_weather(planet, small):
    region, globe = Copy(planet / "region.zarr"), Copy(planet / "global.zarr", "globe.zarr")
    region["tp"][9, 40] = 0.4
    globe["tp"][27, 100] = 0.2
    globe["msl"][9, 150], globe["10u"][9, 151] = 93500, 45
    data = [f"domains.alps.dataset={region.save()}", f"global={globe.save()}"]
    assert tl.run("train", *small, *data, "train.steps=12", build=tl.PLAIN)["damaged_dates"] == []


def test_a_damaged_validation_date_is_scored_as_a_missing_one(planet, small, clean):
    setting, date = spoil(planet, "region", "msl", 28, 0, ONE)
    tl.copy_dataset(planet / "region.zarr", "gap.zarr").attrs["missing_dates"] = [date]
    bad, gap = (
        tl.run("warmstart", clean["folder"], data, small[-2], "train.steps=0", build=tl.PLAIN)
        for data in (setting, "domains.alps.dataset=gap.zarr")
    )
    assert bad["validation"] == gap["validation"] and damaged(bad) == [(date, "msl")]
    assert bad["validation"]["forecasts"] == clean["validation"]["forecasts"] - 3

    bad, gap = (
        tl.run("verify", clean["folder"], data, "--steps=1", f"--output={name}", build=tl.PLAIN)
        for name, data in {"bad": setting, "gap": "domains.alps.dataset=gap.zarr"}.items()
    )
    assert bad["scores"] == gap["scores"] and damaged(bad) == [(date, "msl")]


def test_the_land_and_the_ground_of_a_large_globe_are_sound_in_verification(small):
    tl.run(
        "dataset", "simulate", "large", "--days=2", "--grid=16", "--rows=9", "--columns=11", build=tl.PLAIN
    )
    data = ["global=large/global.zarr", "domains.alps.dataset=large/region.zarr"]
    run = tl.run("train", *data, *small[2:4], "train.steps=0", build=tl.PLAIN)
    assert tl.run("verify", run["folder"], "--steps=1", build=tl.PLAIN)["damaged_dates"] == []


def test_too_many_damaged_dates_stop_the_run_with_a_save_and_the_remedies_work(planet, small):
    setting, _ = spoil(planet, "region", "2t", [3, 9, 15, 21], 0)
    for remedy in ("data.max_damaged=1", f"domains.alps.dataset={planet}/region.zarr"):
        output = Path(remedy[:4])
        words = [*small, setting, "train.steps=20", f"output={output}"]
        _, log = tl.finish(tl.start("train", *words, build=tl.PLAIN), 1)
        assert "dates are damaged" in log and "data.max_damaged=1" in log and "The run is saved" in log
        (folder,) = output.iterdir()
        assert 0 < tl.run("inspect", folder, build=tl.PLAIN)["step"] < 20
        result = tl.run("train", "--resume", folder, remedy, build=tl.PLAIN)
        assert result["step"] == 20 and len(damaged(result)) == (4 if "max" in remedy else 0)


def test_ranks_and_a_resumed_run_leave_out_the_same_samples(planet, small):
    setting, date = spoil(planet, "region", "msl", 9, 0, ONE)
    words = [*small, setting, "train={steps: 12, checkpoint_every: 2, keep_last: 9}"]
    alone = tl.run("train", *words, build=tl.PLAIN)
    for more in ([], ["parallel.shards=2"]):
        together = tl.run("train", *words, *more, ranks=2, build=tl.PLAIN)
        assert damaged(together) == [(date, "msl")]
        assert np.allclose(tl.curve(together["folder"]), tl.curve(alone["folder"]), rtol=1e-3)

    whole = tl.tensors(alone["checkpoint"])
    for step in (10, 2):
        again = tl.tensors(
            tl.run("train", "--resume", alone["folder"], "--step", step, build=tl.PLAIN)["checkpoint"]
        )
        assert all(np.array_equal(again[name], whole[name]) for name in whole)


@pytest.mark.parametrize("part", ["europe", "globe"])
def test_a_forecast_refuses_an_impossible_analysis_and_a_span_leaves_it_out(part):
    base = tl.run("warmstart", *era5("train.steps=0", "split=null"), build=tl.PLAIN)["folder"]
    bad = Copy(tl.shared(f"era5-base/{'global' if part == 'globe' else part}.zarr"))
    bad["msl"][100] = 0
    words = [base, *era5(**{part: bad.save()})[2:], "--output=f{date}.nc"]
    message = tl.refused("forecast", *words, "--date", bad.dates[101])
    assert f"bad.zarr has msl = 0 at {bad.dates[100]}" in message and not list(Path().glob("*.nc"))
    span = tl.run("forecast", *words, "--date", bad.dates[99], "--until", bad.dates[102], build=tl.PLAIN)
    assert bad.dates[100] in span["log"] and span["dates"] == [bad.dates[99], bad.dates[102]]


def test_a_date_on_which_the_region_has_other_weather_than_the_globe_is_damaged():
    europe = Copy(tl.shared("era5-base/europe.zarr"))
    europe["msl"][300] = europe["msl"][20]
    result = tl.run("warmstart", *era5("train.steps=0", europe=europe.save()), build=tl.PLAIN)
    assert damaged(result) == [(europe.dates[300], "msl")]


def test_other_data_is_refused_on_resuming_and_a_fork_takes_it(planet, small):
    region = Copy(planet / "region.zarr", "region.zarr")
    run = tl.run("train", *small, "domains.alps.dataset=region.zarr", build=tl.PLAIN)
    tl.select(planet / "region.zarr", "moved.zarr", chunks=(3, 2, 1, 50))
    resume = ["--resume", run["folder"]]
    tl.run("train", *resume, "train.steps=7", "domains.alps.dataset=moved.zarr", build=tl.PLAIN)

    region["2t"][11, 3] += 0.01
    words = ["train.steps=8", f"domains.alps.dataset={region.save()}"]
    message = tl.refused("train", *resume, *words)
    assert (
        f"region.zarr is not the data that the run began with: it has other values at {region.dates[11]}"
        in message
    )
    assert tl.run("fork", "--run-id", run["run_id"], *words, build=tl.PLAIN)["step"] == 8


def test_data_that_changes_in_mid_run_stops_it_with_a_save(planet, small):
    region = Copy(planet / "region.zarr", "region.zarr")
    words = [*small, "domains.alps.dataset=region.zarr", "train={steps: 1000000, time_limit: 2m}"]
    process = tl.start("train", *words, build=tl.PLAIN)
    (folder,) = tl.wait_for(lambda: [path.parent for path in Path().glob("runs/[!.]*/metrics.jsonl")])
    tl.wait_for(lambda: "train_multi" in (folder / "metrics.jsonl").read_text())
    process.send_signal(signal.SIGSTOP)
    region["2t"] += 0.01
    region.save()
    process.send_signal(signal.SIGCONT)
    _, log = tl.finish(process, 1)
    assert "is not the data that the run began with" in log and "The run is saved" in log


def test_a_split_of_which_the_data_gives_little_is_refused(small):
    words = [*small, "split.train=[1996-01-01, 2001-01-04]"]
    message = tl.refused("train", *words)
    assert "the data gives 14" in message and "data.min_coverage=0" in message
    assert "warning     split.train" in tl.run("train", *words, "data.min_coverage=0", build=tl.PLAIN)["log"]


def test_the_wide_splits_of_an_anemoi_run_are_only_bounds():
    base, data = tl.shared("anemoi/2025-02/last.ckpt"), tl.shared("anemoi/data")
    Path("checkpoint/3f9a").mkdir(parents=True)
    Path("checkpoint/3f9a/last.ckpt").symlink_to(base)
    words = [f"global={data}/global.zarr", f"domains.x.dataset={data}/regional.zarr"]
    fork = ["--run-id=3f9a", *words, "train={steps: 1, batch: 1, validate_samples: 1}"]
    assert "has room for" in tl.run("fork", *fork, build=tl.PLAIN)["log"]
    assert "has room for" in tl.run("verify", base, *words, "--steps=1", build=tl.PLAIN)["log"]
    assert "has room for" in tl.refused("fork", *fork, "split.train=[2016, 2020]", build=tl.PLAIN)


def test_a_regional_variable_without_values_is_refused_unless_it_may_be_lacking(planet, small):
    setting, _ = spoil(planet, "region", "tp", np.arange(32), np.nan)
    assert "bad.zarr has nothing but NaN in tp" in tl.refused("train", *small, setting)
    for remedy in ("variables.drop=tp", "domains.alps.may_lack=tp"):
        assert np.isfinite(tl.run("train", *small, setting, remedy, build=tl.PLAIN)["loss"])


@pytest.mark.parametrize(
    ("finer", "key", "part"),
    [
        ("--rows=25 --columns=31", "domains.alps.mesh_level", "region"),
        ("--grid=24", "graph.mesh_level", "globe"),
    ],
)
def test_finer_data_gets_a_finer_mesh_than_its_base_unless_a_level_is_given(small, finer, key, part):
    base = tl.run("train", *small[:3], "train.steps=0", build=tl.PLAIN)["folder"]
    tl.run("dataset", "simulate", "fine", "--days=1", *finer.split(), build=tl.PLAIN)
    data = "domains.alps.dataset=fine/region.zarr" if part == "region" else "global=fine/global.zarr"
    inherited = tl.run("inspect", base, build=tl.PLAIN)["recipe"][key]
    refined, kept = (
        tl.run("graph", base, data, "graph.transfer=plain", *more, build=tl.PLAIN)["graphs"][0]
        for more in ([], [f"{key}={inherited}"])
    )
    unfed = "unfed_regional_points" if part == "region" else "unfed_points"
    assert refined[unfed] < 0.3 * kept[unfed]

"""Scores are compared with those of the `scores` package, from forecast files and the datasets themselves."""

import base64
import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import oracle
import pytest
import scipy.fft
import scipy.stats
import scores.spatial
import tl
import xarray as xr

pytestmark = pytest.mark.xdist_group("verify")
PERIOD = "split.validate=[20010105, 2001-01-08]"
HOSTILE = "=1+1 \"<script>alert('x')</script>&amp"


@pytest.fixture(scope="module")
def case(tmp_path_factory, planet, small):
    """A global base and its fine-tune, verified over 3 steps; and the fine-tune's forecasts."""
    folder = tmp_path_factory.mktemp("verify")
    fast = {"build": tl.PLAIN, "cwd": folder}
    base = tl.run("train", small[0], *small[2:], **fast)["checkpoint"]
    tuned = tl.run(
        "warmstart", base, small[1], "split.train=[2001-01-01, 2001-01-04]", "train.steps=4", **fast
    )["checkpoint"]
    options = ["--steps=3", "--climate=2001-01-01,2001-01-04", "--block=12h", "--thresholds=tp=0.0005,10si=2"]
    options += ["--areas", "<b>box=51/357/40/12", "--places", "<i>town=47,10", "--names", f"{HOSTILE},tuned"]
    result = tl.run("verify", base, tuned, PERIOD, *options, cwd=folder)
    span = ["--date", result["first"], "--until", result["last"]]
    files = tl.run(
        "forecast", tuned, *span, "--steps=3", "--region-only", "--output", folder / "f.nc", **fast
    )["outputs"]
    forecast = oracle.forecasts(files)
    return {
        "folder": folder,
        "base": base,
        "tuned": tuned,
        "result": result,
        "forecast": forecast,
        "analysis": oracle.analysis(planet / "region.zarr"),
    }


def row(case, table="scores", **keys):
    (found,) = [
        r for r in case["result"][table] if all(r.get(k) == v for k, v in {"area": "alps", **keys}.items())
    ]
    return found


def fields(case, model, name, hours):
    """Forecast, truth and climatology, over start, y and x."""
    analysis, start = case["analysis"][name], case["forecast"].start
    valid = start + np.timedelta64(hours, "h")
    normal = analysis.sel(time=slice(None, "2001-01-04")).groupby("time.hour").mean().sel(hour=valid.dt.hour)
    forecast = {
        "tuned": case["forecast"][name].sel(lead=hours),
        "persistence": analysis.sel(time=start),
        "climatology": normal,
    }[model]
    return [field.reset_coords(drop=True) for field in (forecast, analysis.sel(time=valid), normal)]


@pytest.mark.parametrize("model", ["tuned", "persistence", "climatology"])
def test_continuous_scores(case, model):
    weights = oracle.weights(case["analysis"])
    assert case["result"]["starts"] == 12 == case["forecast"].start.size
    for name, hours in [("msl", 6), ("2t", 18), ("10si", 12), ("tp", 6)]:
        forecast, truth, normal = fields(case, model, name, hours)
        found = row(case, model=model, variable=name, lead_hours=hours)
        rmse = float(scores.continuous.rmse(forecast, truth, weights=weights))
        assert found["rmse"] == pytest.approx(rmse, rel=1e-4)
        assert found["mae"] == pytest.approx(
            float(scores.continuous.mae(forecast, truth, weights=weights)), rel=1e-4
        )
        assert found["bias"] == pytest.approx(
            float(scores.continuous.additive_bias(forecast, truth, weights=weights)), abs=1e-4 * rmse
        )
        if model == "climatology":
            assert found["acc"] is None
        else:
            correlation = xr.corr(forecast - normal, truth - normal, dim=["y", "x"], weights=weights)
            assert found["acc"] == pytest.approx(float(correlation.mean()), abs=1e-4)


@pytest.mark.parametrize("model", ["tuned", "persistence"])
@pytest.mark.parametrize(("name", "threshold"), [("tp", 0.0005), ("10si", 2)])
def test_threshold_scores_and_fractions_skill(case, model, name, threshold):
    forecast, truth, _ = fields(case, model, name, 12)
    found = row(case, "events", model=model, variable=name, lead_hours=12, threshold=threshold)
    weights = oracle.weights(case["analysis"])
    said, seen = forecast >= threshold, truth >= threshold
    cells = {
        "tp": said & seen,
        "fp": said & ~seen,
        "fn": ~said & seen,
        "tn": ~said & ~seen,
        "total": said | ~said,
    }
    table = scores.categorical.BasicContingencyManager(
        {f"{k}_count": (v * weights).sum() for k, v in cells.items()}
    )
    assert 0.02 < found["frequency"] < 0.98
    for key, method in [
        ("pod", table.probability_of_detection),
        ("far", table.false_alarm_ratio),
        ("csi", table.threat_score),
        ("ets", table.equitable_threat_score),
        ("frequency_bias", table.frequency_bias),
    ]:
        assert found[key] == (None if np.isnan(method()) else pytest.approx(float(method()), abs=1e-4)), key
    for side in (1, 3, 9):
        expected = scores.spatial.fss_2d(
            forecast,
            truth,
            event_threshold=threshold,
            window_size=(side, side),
            spatial_dims=("y", "x"),
            threshold_operator=np.greater_equal,
        )
        assert found[f"fss_{side}"] == pytest.approx(float(expected), abs=1e-6)
    assert "fss_27" not in found


def test_a_box_across_the_meridian(case):
    forecast, truth, _ = fields(case, "tuned", "msl", 6)
    latitude, longitude = case["analysis"].latitude, case["analysis"].longitude
    inside = (latitude >= 40) & (latitude <= 51) & ((longitude >= 357) | (longitude <= 12))
    expected = scores.continuous.rmse(forecast, truth, weights=oracle.weights(case["analysis"]) * inside)
    assert row(case, model="tuned", variable="msl", lead_hours=6, area="<b>box")["rmse"] == pytest.approx(
        float(expected), rel=1e-4
    )


def test_intervals_are_those_of_resampled_blocks(case):
    weights = oracle.weights(case["analysis"])
    blocks = []
    for model in ("tuned", "persistence"):
        forecast, truth, _ = fields(case, model, "msl", 12)
        blocks.append(
            scores.continuous.mse(forecast, truth, weights=weights, preserve_dims="start")
            .values.reshape(6, 2)
            .mean(1)
        )
    draws = np.random.default_rng(1).integers(6, size=(20000, 6))
    resampled = np.sqrt(blocks[0][draws].mean(1)) - np.sqrt(blocks[1][draws].mean(1))
    found = row(
        case,
        "differences",
        model="tuned",
        against="persistence",
        variable="msl",
        lead_hours=12,
        metric="rmse",
    )
    assert case["result"]["blocks"] == 6
    assert found["difference"] == pytest.approx(
        np.sqrt(blocks[0].mean()) - np.sqrt(blocks[1].mean()), rel=1e-3
    )
    assert (found["high"] - found["low"]) / 2 == pytest.approx(
        scipy.stats.t.ppf(0.975, 5) * resampled.std() * np.sqrt(6 / 5), rel=0.08
    )


def test_spectra(case):
    forecast, truth, _ = fields(case, "tuned", "2t", 18)
    found = row(case, "spectra", model="tuned", variable="2t", lead_hours=18)
    spacing = 6371 * np.array(
        [np.radians(3), 2 * np.arcsin(np.cos(np.radians(47)) * np.sin(np.radians(1.5)))]
    )
    waves = np.hypot(
        *np.meshgrid(np.arange(9) / (18 * spacing[0]), np.arange(11) / (22 * spacing[1]), indexing="ij")
    )
    bins = np.maximum(np.rint(waves * found["wavelength_km"][0]), waves > 0).astype(int)
    assert found["wavelength_km"][0] == pytest.approx(22 * spacing[1], rel=1e-3)
    for key, field in [("power", forecast), ("analysis", truth)]:
        variance = (scipy.fft.dctn(field.values, axes=(1, 2), norm="ortho") ** 2).mean(0) / 99
        assert found[key] == pytest.approx(
            np.bincount(bins.ravel(), variance.ravel())[1 : len(found[key]) + 1], rel=1e-3
        )


def test_the_era5_baselines_are_the_published_ones():
    folder = tl.shared("era5-base")
    data = [f"global={folder}/global.zarr", "split.validate=[2026-02,2026-02]"]
    tiny = ["model={channels: 4, heads: 1, layers: 1}", "graph.mesh_level=1", "train.steps=0"]
    run = tl.run("train", data[0], *tiny, build=tl.PLAIN)["folder"]
    result = tl.run("verify", run, *data, "--steps=1", "--variables=MSL", build=tl.PLAIN)
    rmse = {r["model"]: r["rmse"] for r in result["scores"] if r["area"] == "global"}
    assert rmse["persistence"] == pytest.approx(263.5, abs=0.5) and rmse["climatology"] == pytest.approx(
        765, abs=3
    )
    msl = oracle.analysis(folder / "global.zarr").msl
    rings = msl.sel(time=slice("2026-02-01T12", None))[::5, abs(abs(msl.latitude[:, 0].values) - 45) <= 15]
    power = 2 * (abs(np.fft.rfft(rings.values)) / 72) ** 2
    assert result["spectra"][0]["analysis"] == pytest.approx(power.mean((0, 1))[1:36], rel=1e-3)


def test_a_global_model_is_scored_in_a_region_on_its_own(case, small):
    alone = tl.run(
        "verify",
        case["base"],
        small[1],
        PERIOD,
        "--steps=3",
        "--variables=z_500",
        "--output=a/b.html",
        build=tl.PLAIN,
    )
    (model,) = alone["models"]
    assert model["interpolated"] and model["trained_on_these_dates"] and "too good" in alone["log"]
    assert [(m["interpolated"], m["trained_on_these_dates"]) for m in case["result"]["models"]] == [
        (True, True),
        (False, True),  # through its base
    ]
    assert alone["scores"][0]["rmse"] == pytest.approx(
        row(case, model=HOSTILE, variable="z_500", lead_hours=6)["rmse"], rel=1e-5
    )
    assert alone["blocks"] == 1 and alone["differences"][0]["low"] is None
    assert sorted(path.name for path in Path("a").iterdir()) == ["b.csv", "b.html", "b.json"]


def test_a_folder_may_be_named_html_and_a_case_may_be_a_day(case):
    words = [case["tuned"], PERIOD, "--steps=1", "--variables=2t", "--output=html", "--case=2001-01-05"]
    table, _ = tl.finish(tl.start("verify", *words, build=tl.PLAIN))
    assert "RMSE" in table and "+6 h" in table and "CRPS" not in table
    assert sorted(path.name for path in Path("html").iterdir()) == [
        "report.html",
        "scores.csv",
        "scores.json",
    ]
    assert "from 2001-01-05T06:00 UTC" in Page(Path("html/report.html")).text


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for key, value in attributes if key in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_and_the_page_needs_nothing_else(case):
    result, folder = case["result"], case["folder"]
    page = Page(folder / result["report"])
    assert all(name in page.text for name in (f"tuned against {HOSTILE}", "<b>box", "<i>town"))
    assert not page.tags & {"script", "b", "link", "iframe"} and "nan" not in page.text.split()
    pictures = [address for address in page.addresses if not address.startswith("#")]
    assert len(pictures) == 8 * 3 * (1 + 2 * 2)  # variables, leads, and the analysis beside two models
    assert all(
        base64.b64decode(p.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG") for p in pictures
    )
    with open(folder / result["csv"], newline="") as file:
        rows = list(csv.DictReader(file))
    assert {r["model"] for r in rows} == {"'" + HOSTILE, "tuned", "persistence", "climatology"}
    keys = {
        "model": "tuned",
        "against": "",
        "area": "alps",
        "variable": "msl",
        "lead_hours": "6",
        "metric": "mae",
    }
    (value,) = [r["value"] for r in rows if keys.items() <= r.items()]
    assert float(value) == pytest.approx(row(case, model="tuned", variable="msl", lead_hours=6)["mae"])
    assert json.loads((folder / result["json"]).read_text())["scores"] == result["scores"]


def test_scores_by_season_and_time_of_day(case):
    weights = oracle.weights(case["analysis"])
    errors = []
    for hours in (6, 12, 18):
        forecast, truth, _ = fields(case, "tuned", "2t", hours)
        errors.append((forecast - truth).assign_coords(start=forecast.start + np.timedelta64(hours, "h")))
    error = xr.concat(errors, "start")

    assert {r["season"] for r in case["result"]["seasons"]} == {"DJF"}
    parts = [(row(case, "seasons", model="tuned", variable="2t"), error)]
    for hour, part in error.groupby("start.hour"):
        parts.append((row(case, "hours", model="tuned", variable="2t", hour=hour), part))
    assert len(parts) == 5
    for found, part in parts:
        rmse = float(np.sqrt((part**2).weighted(weights).mean()))
        assert found["rmse"] == pytest.approx(rmse, rel=1e-4)
        assert found["bias"] == pytest.approx(float(part.weighted(weights).mean()), abs=1e-4 * rmse)


def test_findings_and_scorecards_follow_from_the_intervals(case):
    result = case["result"]
    keys = {"model": "tuned", "against": HOSTILE, "area": "alps", "metric": "rmse"}
    expected = {
        (r["variable"], r["lead_hours"]): "better"
        if r["high"] < 0
        else "worse"
        if r["low"] > 0
        else "undecided"
        for r in result["differences"]
        if keys.items() <= r.items()
    }
    (card,) = [card for card in result["scorecards"] if card["main"]]
    assert keys.items() <= card.items() and len(set(expected.values())) > 1
    assert expected == {
        (r["variable"], lead): verdict
        for r in card["rows"]
        for lead, verdict in zip(card["lead_hours"], r["verdict"], strict=True)
    }
    counts = {verdict: list(expected.values()).count(verdict) for verdict in ("better", "worse")}
    assert (
        f"in {counts['better']} of {len(expected)} scores, worse in {counts['worse']} "
        in result["findings"][0]
    )

    text = Page(case["folder"] / result["report"]).text
    assert text.index(result["findings"][0]) < text.index("Scorecard")
    assert "against persistence" not in text and text.count(f"tuned against {HOSTILE}") == 1


def test_the_terminal_has_a_short_scorecard(case):
    words = [case["base"], case["tuned"], PERIOD, "--steps=6", "--every=1d", "--names=a,b\x1b"]
    text, _ = tl.complete("verify", words, 0, build=tl.PLAIN)
    assert "alps: RMSE of b , and its change against a" in text and "too short to decide" in text
    assert len(text.splitlines()) < 30 and max(map(len, text.splitlines())) <= 110


def test_ranks_give_the_same_scores(case):
    result = tl.run("verify", case["tuned"], PERIOD, "--steps=3", "--variables=2t", ranks=2, build=tl.PLAIN)
    assert result["scores"][0]["rmse"] == pytest.approx(
        row(case, model="tuned", variable="2t", lead_hours=6)["rmse"], rel=1e-5
    )


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--variables=mls", 2, "did you mean msl"),
        ("--thresholds=tp=much", 2, "write it like tp=0.001"),
        ("--areas=box=40/0/50/10", 2, "box has no points"),
        ("--names=a,b", 2, "2 names for 1 checkpoints"),
        ("--case=1999-01-01", 2, "none of the starts"),
        ("--climate=1999,2000", 1, "no date of the data"),
        ("--steps=40", 1, "holds no 42 dates in a row"),
    ],
)
def test_a_bad_option(case, option, status, message):
    assert message in tl.refused("verify", case["tuned"], PERIOD, option, status=status, build=tl.PLAIN)
    assert not list(Path().iterdir())

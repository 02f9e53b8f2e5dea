"""tl-nowcast's files are read with xarray, and scored again with the `scores` package."""

import base64
import csv
import json
import shutil
from pathlib import Path

import h5py
import nowcasts
import numpy as np
import pandas as pd
import pytest
import scores.categorical
import scores.probability
import scores.spatial
import tl
import xarray as xr
from PIL import Image, ImageSequence
from test_verify import HOSTILE, Page

pytestmark = pytest.mark.xdist_group("nowcast_products")
QUICK = ["--sampler-steps=2", "--members=3"]
DATE = "2020-06-03T12:10"
# Of the rain that an untrained model makes.
THRESHOLDS = [0.05, 0.2, 1.0]
BASELINES = ["persistence", "extrapolation", "no rain"]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A nowcaster on six days of six frames. Some pixels fail on the last two, and the last lacks a frame."""
    folder = tmp_path_factory.mktemp("products")
    radar = nowcasts.write_radar(folder / "radar.nc", 29, 37, days=6, frames=6, missing=[(5, 4)])
    data = xr.load_dataset(radar)
    data.rain.values[-11:][np.random.default_rng(1).random((11, 29, 37)) < 0.05] = np.nan
    data.to_netcdf(radar)
    checkpoint = nowcasts.train(folder, radar, "split.validate=[2020-06-02, 2020-06-06]")["checkpoint"]
    return {"folder": folder, "radar": radar, "data": data, "checkpoint": checkpoint}


def nowcast(checkpoint, *words, build=tl.PLAIN):
    result = tl.run("nowcast", checkpoint, *QUICK, "--output=out/now.nc", *words, build=build)
    return result, xr.load_dataset(result["output"])


def test_the_file_holds_members_and_their_products(case):
    result, file = nowcast(
        case["checkpoint"],
        "--date=2020-06-03 14:10+02:00",
        "--thresholds=1,0.05,0.2,1",
        "--output=out/{date}.nc",
        build=tl.SANITIZED,
    )
    assert (result["output"], result["picture"]) == ("out/202006031210.nc", "out/202006031210.png")
    assert result["date"] == DATE + ":00" and result["members"] == 3 and result["sampling_seconds"] > 0
    members, latest = file.rain_rate, case["data"].rain.sel(time=DATE)
    assert members.dims == ("time", "member", "y", "x") and members.shape == (2, 3, 29, 37)
    assert file.forecast_reference_time == np.datetime64(DATE)
    assert list(file.time.values) == [np.datetime64("2020-06-03T12:20"), np.datetime64("2020-06-03T12:30")]
    assert np.array_equal(file.x, 1000 * latest.x) and np.array_equal(file.y, 1000 * latest.y)
    assert (members.isnull().values == latest.isnull().values).all() and members.min() >= 0
    assert members.std("member").max() > 0
    assert result["intensities"] == pytest.approx(members.mean(["time", "y", "x"]).values, rel=1e-5)
    xr.testing.assert_allclose(file.rain_rate_mean, members.mean("member"))
    assert list(file.rain_rate_threshold) == THRESHOLDS
    shares = (members >= file.rain_rate_threshold.astype("f4")).where(members.notnull()).mean("member")
    xr.testing.assert_allclose(file.rain_rate_probability, shares.transpose(*file.rain_rate_probability.dims))
    assert len(np.unique(shares.values[np.isfinite(shares.values)])) == 4
    assert file.attrs["sampler_steps"] == 2 and "constraint" not in file.attrs
    colours = {colour for _, colour in Image.open(result["picture"]).getcolors(1 << 16)}
    assert {(180, 180, 180), (0xF0, 0xD3, 0x2E)} <= colours


def test_the_animation_runs_from_the_context_into_the_leads(case):
    result, _ = nowcast(case["checkpoint"], "--date", DATE)
    with Image.open(result["animation"]) as gif:
        assert (gif.format, gif.n_frames, gif.info["loop"]) == ("GIF", 4, 0)
        frames = [np.array(frame.convert("RGB"))[120:-14] for frame in ImageSequence.Iterator(gif)]
    # Each of the two panels has the area of a square of 330 dots. Rain of 2 to 5 mm/h is green.
    rain = case["data"].rain.sel(time=["2020-06-03T12:00", DATE])
    for frame, share in zip(frames, ((rain >= 2) & (rain < 5)).mean(["y", "x"]), strict=False):
        assert (frame == (0x2F, 0xA3, 0x6B)).all(-1).sum() / (2 * 330**2) == pytest.approx(share, rel=0.05)
    assert not np.array_equal(frames[1], frames[2]) and not np.array_equal(frames[2], frames[3])

    words = [case["checkpoint"], *QUICK, "--date", DATE, "--output=out/now.nc"]
    assert nowcast(*words, "--animation=none")[0]["animation"] is None
    assert nowcast(*words, "--picture=none", "--animation=out/now.gif")[0]["animation"] == "out/now.gif"
    Image.new("P", (4, 4)).save("out/now.gif")
    assert "is not an animation of this command's" in tl.refused("nowcast", *words, build=tl.PLAIN)


def test_members_depend_on_the_seed_and_the_context_alone(case):
    first, whole = nowcast(case["checkpoint"], "--date", DATE)
    height = Image.open(first["picture"]).height
    Path("incoming").mkdir()
    for time in (DATE, "2020-06-03T12:00"):
        case["data"].sel(time=[time]).to_netcdf(f"incoming/{time[-2:]}.nc")
    result, latest = nowcast(case["checkpoint"], "--input=incoming", "--members=4")
    assert result["date"] == first["date"] and result["domain"] == "home"
    xr.testing.assert_allclose(latest.rain_rate[:, :3], whole.rain_rate, atol=1e-5)
    assert Image.open(result["picture"]).height < height, "there is no row for the truth"
    result, other = nowcast(case["checkpoint"], "--date", DATE, "--seed=2", "--picture=none")
    assert result["picture"] is None and abs(other.rain_rate - whole.rain_rate).max() > 1e-3


def test_guidance_is_recorded_and_moves_the_members(case):
    common = [case["checkpoint"], "--date", DATE, "--picture=none"]
    high, file = nowcast(*common, "--intensity-sigmas=2")
    assert high["target"] == pytest.approx(high["anticipated_mean"] + 2 * high["anticipated_deviation"])
    assert (file.attrs["constraint"], file.attrs["target"]) == ("intensity", pytest.approx(high["target"]))
    _, direct = nowcast(*common, "--intensity", high["target"])
    xr.testing.assert_allclose(direct.rain_rate, file.rain_rate, atol=1e-5)
    low, unguided = nowcast(*common, "--intensity-sigmas=-100", "--strength=0")
    assert (low["target"], low["strength"]) == (0, 0)
    assert abs(unguided.rain_rate - file.rain_rate).max() > 0


def test_a_context_reaches_across_midnight_into_the_event_before(case):
    """Three days without a pause are three events."""
    times = np.datetime64("2020-06-01T00:00") + np.arange(3 * 144) * np.timedelta64(10, "m")
    data = case["data"].isel(time=np.arange(len(times)) % 6, x=slice(16), y=slice(16))
    data.assign_coords(time=times).to_netcdf("long.nc")
    assert nowcast(case["checkpoint"], "--input=long.nc", "--date=2020-06-02")[0]["date"].endswith(
        "02T00:00:00"
    )
    words = ["domains.home.dataset=long.nc", "split.validate=[2020-06-02, 2020-06-03]", "--every=1d"]
    result = tl.run("verify", case["checkpoint"], *QUICK, *words, build=tl.PLAIN)
    assert result["cases"] == [{"date": "2020-06-03T00:00:00"}], "no frame of a day of training is used"


def test_events_of_sevir_share_times_but_no_frames():
    values = np.random.default_rng(3).integers(0, 200, (3, 128, 128, 25), "u1")
    values[1] = values[0]
    with h5py.File("vil.h5", "w") as file:
        file["vil"] = values
    offsets = ":".join(map(str, range(-120, 125, 5)))
    times = ["2019-06-01 12:00:00", "2019-06-01 12:00:00", "2019-06-01 16:10:00"]
    rows = [f"S{i},vil.h5,{i},vil,{time},{offsets}\n" for i, time in enumerate(times)]
    Path("CATALOG.csv").write_text(
        "id,file_name,file_index,img_type,time_utc,minute_offsets\n" + "".join(rows)
    )
    ours = nowcasts.train(Path.cwd(), "vil.h5", "nowcast.pixel_km=24", steps=1)["checkpoint"]
    words = ["nowcast", ours, "--output=out/now.nc"]
    assert "S0 and S1 both" in tl.refused(*words, "--date=2019-06-01T12", status=2, build=tl.PLAIN)
    assert "no frame at 2019-06-01T14:00" in tl.refused(*words, "--date=2019-06-01T14:10", build=tl.PLAIN)
    (result, one), (_, other) = (nowcast(ours, "--date=2019-06-01T12", "--event", e) for e in ("s0", "S1"))
    assert result["event"] == one.attrs["event"] == "S0" and one.vil.shape == (2, 3, 16, 16)
    assert list(one.vil_threshold) == [16, 74, 133, 160, 181, 219]
    assert abs(one.vil - other.vil).max() > 0, "each event has its own noise"
    scored = tl.run("verify", ours, *QUICK, "split.validate=2019", "--every=12h", build=tl.PLAIN)
    assert scored["cases"] == [{"date": "2019-06-01T12:00:00", "event": e} for e in ("S0", "S1")]


def test_the_energy_to_conserve_is_that_of_the_latest_frame():
    tl.run("dataset", "nbody", "--output=bodies.nc", "--runs=3", "--frames=4", "--size=16", build=tl.PLAIN)
    ours = nowcasts.train(Path.cwd(), "bodies.nc", "nowcast.constraint=energy", steps=1)["checkpoint"]
    data = xr.load_dataset("bodies.nc")
    result, file = nowcast(ours, "--date", data.time[5].dt.strftime("%FT%T").item(), "--conserve-energy")
    assert result["target"] == pytest.approx(float(data.energy[5])) and file.attrs["constraint"] == "energy"


@pytest.mark.parametrize(
    ("words", "message", "status"),
    [
        (
            [],
            "no frame at 2020-06-06T12:40:00, and a nowcast from 2020-06-06T12:50:00 needs 2 frames, "
            "10m apart; the latest that works is --date 2020-06-06T12:30:00",
            1,
        ),
        (["--date", DATE, "--conserve-energy"], "has no energy", 1),
        (["--date", DATE, "--output=now.grib"], "end it with .nc", 2),
        (["--thresholds=1,nan"], "numbers above 0", 2),
        (["--intensity=1", "--intensity-sigmas=1"], "only one of", 2),
    ],
)
def test_tl_nowcast_refuses(case, words, message, status):
    command = ["nowcast", case["checkpoint"], "--output=now.nc", *words]
    assert message in tl.refused(*command, status=status, build=tl.PLAIN)
    assert not list(Path().iterdir())


def test_no_nowcast_replaces_or_joins_its_inputs(case):
    Path("in").mkdir()
    shutil.copy(case["radar"], "real.nc")
    Path("in/link.nc").symlink_to("../real.nc")
    for data, output, message in [
        ("in", "real.nc", "would replace"),
        ("in", "in/new/now.nc", "would lie among"),
        ("r*.nc", "in/../rain.nc", "would lie among"),
    ]:
        words = [case["checkpoint"], "--date", DATE, "--input", data, "--output", output]
        assert message in tl.refused("nowcast", *words, status=2, build=tl.PLAIN)
    assert Path("real.nc").read_bytes() == case["radar"].read_bytes()
    assert sorted(map(str, Path().rglob("*"))) == ["in", "in/link.nc", "real.nc"]


@pytest.fixture(scope="module")
def verified(case):
    """Two checkpoints on one start of each of four days, and the first one's nowcasts at those."""
    folder = case["folder"]
    other = tl.run(
        "warmstart",
        case["checkpoint"],
        "train={steps: 2, batch: 1}",
        "split.validate=[2020-06-02, 2020-06-06]",
        build=tl.PLAIN,
        cwd=folder,
    )
    common = ["--sampler-steps=1", "--members=3", "--seed=7"]
    words = [case["checkpoint"], other["checkpoint"], *common, "--every=30m", "--names", f"{HOSTILE},later"]
    words += ["--thresholds", ",".join(map(str, [*THRESHOLDS, 1000]))]
    result = tl.run("verify", *words, cwd=folder)
    members, truth, latest = [], [], []
    for start in result["cases"]:
        tl.run(
            "nowcast",
            case["checkpoint"],
            *common,
            "--date",
            start["date"],
            "--output=now.nc",
            "--picture=none",
            build=tl.PLAIN,
            cwd=folder,
        )
        file = xr.load_dataset(folder / "now.nc")
        members.append(file.rain_rate.values)
        truth.append(case["data"].rain.sel(time=file.time).values)
        latest.append(case["data"].rain.sel(time=[start["date"]] * 2).values[:, None])
    axes = ("start", "lead", "member", "y", "x")
    members, latest = (xr.DataArray(np.array(a), dims=axes) for a in (members, latest))
    truth = xr.DataArray(np.array(truth), dims=axes[:2] + axes[3:])
    seen = truth.notnull() & latest.notnull().all("member")
    fields = {HOSTILE: members.where(seen), "persistence": latest.where(seen), "truth": truth.where(seen)}
    return {"result": result, "words": words, **fields}


def of_events(forecast, truth, threshold):
    forecast, truth = xr.broadcast(forecast, truth)
    found = {}
    for side in (1, 4, 16):
        said, seen = (a.coarsen(y=side, x=side, boundary="pad").max() for a in (forecast, truth))
        table = scores.categorical.BinaryContingencyManager(said >= threshold, seen >= threshold)
        found[f"csi_{side}"] = table.critical_success_index()
    for side in (1, 3, 9, 27):
        found[f"fss_{side}"] = scores.spatial.fss_2d(
            forecast.fillna(0),
            truth.fillna(0),
            event_threshold=threshold,
            window_size=(side, side),
            spatial_dims=("y", "x"),
            threshold_operator=np.greater_equal,
        )
    return found


def key_of(name, ending):
    """The MSE and the CSI in pools are those of the members without any ending."""
    return name if ending == "_of_members" and name.startswith(("mse", "csi")) else name + ending


@pytest.mark.parametrize(("model", "minutes"), [(HOSTILE, None), (HOSTILE, 20), ("persistence", None)])
def test_scores_agree_with_the_scores_package(verified, model, minutes):
    leads = {"lead": [minutes // 10 - 1]} if minutes else {}
    members, truth = verified[model].isel(leads), verified["truth"].isel(leads)
    mean = members.astype("f8").mean("member").astype("f4")
    (row,), events = (
        [r for r in verified["result"][rows] if (r["model"], r["lead_minutes"]) == (model, minutes)]
        for rows in ("scores", "events")
    )
    fair = "fair" if members.sizes["member"] > 1 else "ecdf"
    expected = {
        "plain_crps": scores.probability.crps_for_ensemble(members, truth, "member", method="ecdf"),
        "crps": scores.probability.crps_for_ensemble(members, truth, "member", method=fair),
        "fair_crps": scores.probability.crps_for_ensemble(members, truth, "member", method=fair),
        "bias": (mean - truth).mean(),
        "mae": scores.continuous.mae(mean, truth),
    }
    for ending, forecast in (("_of_members", members), ("_of_mean", mean)):
        expected[key_of("mse", ending)] = scores.continuous.mse(forecast, truth)
        expected[key_of("mae", ending)] = scores.continuous.mae(forecast, truth)
        each = [of_events(forecast, truth, np.float32(threshold)) for threshold in THRESHOLDS]
        for name in each[0]:
            key, values = key_of(name, ending), [float(found[name]) for found in each]
            assert [event[key] for event in events[:3]] == pytest.approx(values, abs=1e-6), key
            expected[key] = np.mean(values)
    assert {key: row[key] for key in expected} == pytest.approx(
        {k: float(v) for k, v in expected.items()}, rel=1e-5, abs=1e-6
    )
    assert events[2]["frequency"] == pytest.approx(float((truth >= 1).sum() / truth.count()))
    assert verified["result"]["averaged_thresholds"] == THRESHOLDS
    assert 0 < events[0]["csi_1"] < 1 and events[3]["csi_1"] is None


def test_keys_mean_what_they_mean_for_forecasts(verified):
    """The FSS takes the members' mean fractions in windows without gaps, and the bias is compared by size."""
    result, truth = verified["result"], verified["truth"]
    threshold = np.float32(THRESHOLDS[1])
    forecast, observed = (
        (field >= threshold).where(truth.notnull()).rolling(y=3, x=3).sum()
        for field in (verified[HOSTILE], truth)
    )
    forecast = forecast.mean("member")
    expected = 1 - ((forecast - observed) ** 2).sum() / (forecast**2 + observed**2).sum()
    overall = [r for r in result["events"] if (r["model"], r["lead_minutes"]) == (HOSTILE, None)]
    assert overall[1]["fss_3"] == pytest.approx(float(expected), abs=1e-6)

    bias = {r["model"]: r["bias"] for r in result["scores"] if r["lead_minutes"] is None}
    differences = {
        d["metric"]: d["difference"]
        for d in result["differences"]
        if (d["model"], d["against"]) == (HOSTILE, "persistence")
    }
    assert differences["bias"] == pytest.approx(abs(bias[HOSTILE]) - abs(bias["persistence"]))
    assert differences["signed_bias"] == pytest.approx(bias[HOSTILE] - bias["persistence"])
    assert differences["crps"] == pytest.approx(result["crps"] - result["persistence_crps"])
    assert result["units"] == {"rain_rate": "mm h-1"}


def test_the_baselines_are_no_rain_and_the_showers_drift(case, verified):
    result, truth = verified["result"], verified["truth"]
    assert result["no_rain_crps"] == pytest.approx(float(truth.mean()), rel=1e-5)
    # The showers move a pixel a frame to the east, so shifting the latest frame is the best extrapolation.
    latest = verified["persistence"].isel(member=0)
    shifted = xr.concat([latest.isel(lead=i).shift(x=i + 1).fillna(0) for i in range(2)], "lead")
    ideal = float(abs(shifted - truth).mean())
    assert ideal < 0.5 * result["persistence_crps"]
    assert result["extrapolation_crps"] == pytest.approx(ideal, abs=0.15 * result["persistence_crps"])


def check_reliability(row, members, truth):
    bins = min(members.sizes["member"], 10)
    seen, threshold = truth.notnull().values, np.float32(row["threshold"])
    counts = (members >= threshold).sum("member").values[seen]
    cases = pd.DataFrame(
        {"probability": counts / members.sizes["member"], "observed": (truth >= threshold).values[seen]}
    )
    groups = cases.groupby(np.floor(counts * bins / members.sizes["member"] + 0.5))
    expected = groups.mean().assign(share=groups.size() / len(cases)).reindex(range(bins + 1))
    for key, values in expected.fillna({"share": 0}).items():
        np.testing.assert_allclose(np.array(row[key], float), values, rtol=1e-6)


def test_reliability_agrees_with_pandas(case, verified):
    result = verified["result"]
    rows = [row for row in result["reliability"] if row["model"] == HOSTILE]
    assert len(rows) == 4 * 3 and all(share > 0 for share in rows[3]["share"])
    for row in rows:
        leads = {"lead": [int(row["lead_minutes"]) // 10 - 1]} if row["lead_minutes"] else {}
        check_reliability(row, verified[HOSTILE].isel(leads), verified["truth"].isel(leads))
    with open(case["folder"] / result["csv"], newline="") as file:
        line = next(line for line in csv.DictReader(file) if line["metric"] == "bin_2_observed")
    assert float(line["value"]) == pytest.approx(rows[0]["observed"][2])
    assert "At least 0.2: observed frequency" in Page(case["folder"] / result["report"]).text


def test_many_members_fall_into_eleven_bins(case):
    common = [case["checkpoint"], "--members=14", "--sampler-steps=1", "--thresholds=0.2"]
    result = tl.run("verify", *common, "split.validate=2020-06-06", build=tl.PLAIN)
    members = nowcast(*common, "--date", result["cases"][0]["date"], "--picture=none")[1].rain_rate
    truth = case["data"].rain.sel(time=members.time).where(members.isel(member=0).notnull().values)
    check_reliability(result["reliability"][0], members, truth)


def test_differences_have_intervals_from_whole_events(verified):
    result = verified["result"]
    assert result["blocks"] == 4
    gaps = {(d["model"], d["against"]): d for d in result["differences"] if d["metric"] == "plain_crps"}
    assert list(gaps) == [(HOSTILE, b) for b in BASELINES] + [("later", b) for b in [HOSTILE, *BASELINES]]
    gap = gaps[HOSTILE, "persistence"]
    assert gap["difference"] == pytest.approx(result["plain_crps"] - result["persistence_crps"])
    one, other = (
        scores.probability.crps_for_ensemble(
            verified[m], verified["truth"], "member", preserve_dims=["start"]
        )
        for m in (HOSTILE, "persistence")
    )
    assert gap["high"] - gap["difference"] == pytest.approx(
        3.18 * float((one - other).std(ddof=1)) / 2, rel=0.1
    )


def test_names_stay_text_and_the_page_needs_nothing_else(case, verified):
    result, folder = verified["result"], case["folder"]
    page = Page(folder / result["report"])
    assert f"{HOSTILE}: mean" in page.text and f"{result['crps']:.4g}" in page.text
    assert f"later against {HOSTILE}" in page.text
    assert not page.tags & {"script", "link", "iframe"} and "nan" not in page.text.split()
    (picture,) = [address for address in page.addresses if not address.startswith("#")]
    assert base64.b64decode(picture.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
    with open(folder / result["csv"], newline="") as file:
        rows = list(csv.DictReader(file))
    assert {r["model"] for r in rows} == {"'" + HOSTILE, "later", *BASELINES}
    assert (rows[0]["metric"], float(rows[0]["value"])) == ("crps", pytest.approx(result["crps"]))
    assert json.loads((folder / result["json"]).read_text())["events"] == result["events"]


def test_ranks_share_out_the_starts(verified):
    shared = tl.run("verify", *verified["words"], ranks=2, build=tl.PLAIN)
    assert shared["scores"] == [pytest.approx(row, rel=1e-5) for row in verified["result"]["scores"]]
    for ours, alone in zip(shared["reliability"], verified["result"]["reliability"], strict=True):
        assert ours["share"] == pytest.approx(alone["share"])
    assert len([a for a in Page(Path(shared["report"])).addresses if not a.startswith("#")]) == 1


def test_no_window_spans_a_gap_and_dates_of_training_are_marked(case):
    words = [case["checkpoint"], "--members=1", "--sampler-steps=1"]
    result = tl.run("verify", *words, "split.validate=2020-06-06", build=tl.PLAIN)
    assert result["cases"] == [{"date": "2020-06-06T12:10:00"}]
    assert not result["models"][0]["trained_on_these_dates"] and result["differences"][0]["low"] is None
    table, log = tl.finish(tl.start("verify", *words, "split.validate=2020-06-01", build=tl.PLAIN))
    assert table.startswith("3 starts") and "+20 min" in table and "too good" in log


def test_tl_verify_keeps_the_kinds_apart(case, odd):
    ours = case["checkpoint"]
    longer = f"domains.home.dataset={nowcasts.write_radar('longer.nc')}"
    slower = tl.run("warmstart", ours, longer, "nowcast.timestep=20m", "train.steps=1", build=tl.PLAIN)[
        "checkpoint"
    ]
    for words, message, status in [
        ([ours, odd[0]], "is a nowcaster, but", 2),
        ([ours, "--steps=2"], "--steps is not for nowcasters", 2),
        ([*odd, "--seed=2"], "--seed is only for nowcasters", 2),
        ([ours, slower, f"domains.home.dataset={case['radar']}"], "its step is 20m", 1),
        ([ours, "split.validate=2021"], "no event of", 1),
        ([ours, "--case=2020-06-01"], "none of the starts", 2),
    ]:
        assert message in tl.refused("verify", *words, status=status, build=tl.PLAIN)
    assert not Path("verification").exists()

import numpy as np
import oracle
import pytest
import scores.probability
import tl
import xarray as xr
import zarr

pytestmark = pytest.mark.xdist_group("ensemble")
FAST = {"build": tl.PLAIN}
DATE = "2001-01-07T06"
TUNING = ["split.train=[2001-01-01,2001-01-06]", "train={batch: 2, lr: 3e-3, warmup: 0}"]


@pytest.fixture(scope="module")
def base(tmp_path_factory, small):
    return tl.run("train", *small, cwd=tmp_path_factory.mktemp("base"), **FAST)["checkpoint"]


@pytest.fixture(scope="module")
def model(tmp_path_factory, base):
    words = [
        base,
        "ensemble={members: 4, truncation: o3}",
        *TUNING,
        "train.steps=5",
        "split.validate=[2001-01-07,2001-01-08]",
    ]
    return tl.run("warmstart", *words, cwd=tmp_path_factory.mktemp("model"))


def members(checkpoint, count, *words, steps=2, **options):
    return tl.forecast(
        checkpoint, *words, f"--members={count}", date=DATE, steps=steps, **{**FAST, **options}
    )


@pytest.mark.parametrize("processor", ["graph", "transformer"])
def test_members_start_as_the_base_and_then_spread(small, processor):
    base = tl.run(
        "train", *small, f"model.processor={processor}", "model.window=9", "loss.function=mse", **FAST
    )
    alone = tl.forecast(base["checkpoint"], date=DATE, steps=3, **FAST)["msl"]
    start = tl.run("fork", "--run-id", base["run_id"], "ensemble.members=4", "train.steps=0")
    assert start["tensors"]["new"] == 6 + 4 and start["tensors"]["dropped"] == 1
    assert abs(members(start["checkpoint"], 3, steps=3)["msl"] - alone[:, None]).max() < 1e-5 * alone.std()
    assert all(s["spread"] < 1e-6 * s["rmse"] for s in start["validation"]["scores"])
    later = tl.run("fork", "--run-id", base["run_id"], "ensemble.members=4", "train.steps=30", **FAST)
    assert all(s["spread"] > 0.02 * s["rmse"] for s in later["validation"]["scores"] if s["variable"] != "tp")
    assert later["validation"]["loss"] < start["validation"]["loss"]


def test_ranks_plans_and_resuming_change_nothing(model):
    words = [
        model["checkpoint"],
        *TUNING,
        "train.rollout=2",
        "train.steps=3",
        "train.tile=100",
        "train.checkpoint_every=1",
    ]
    words += ["split.validate=[2001-01-07,2001-01-08]", "train.validate_samples=3"]
    one = tl.run("warmstart", *words, **FAST)
    for ranks, setting, layout in [
        (2, "train.batch=2", (1, 1)),
        (4, "parallel={shards: 2, member_groups: 2}", (2, 2)),
        (4, "train.batch=2", (1, 2)),
    ]:
        many = tl.run("warmstart", *words, setting, ranks=ranks, **FAST)
        assert (many["shards"], many["member_groups"]) == layout
        for key in ("train_multi_dataset_loss_step", "gradient_norm"):
            assert np.array(tl.curve(many["folder"], key)) == pytest.approx(
                np.array(tl.curve(one["folder"], key)), rel=1e-4
            )
        assert many["validation"]["loss"] == pytest.approx(one["validation"]["loss"], rel=1e-4)
    finished = tl.tensors(one["checkpoint"])
    again = tl.run("train", "--resume", one["folder"], "--step=1", **FAST)
    assert all(
        np.array_equal(tensor, finished[name]) for name, tensor in tl.tensors(again["checkpoint"]).items()
    )


def test_an_ensemble_moves_to_other_graphs_and_several_domains(model, planet):
    domains = [
        f"domains.{name}={{dataset: {planet}/region.zarr, thinning: {n}}}" for name, n in [("a", 1), ("b", 2)]
    ]
    run = tl.run(
        "warmstart",
        model["checkpoint"],
        *domains,
        "graph.mesh_level=2",
        "variables.drop=[2t]",
        *TUNING,
        "train.steps=2",
        "train.rollout=2",
    )
    weights = tl.tensors(run["checkpoint"], "domains.b.graph.")
    for way in ("down", "up"):
        sums = np.bincount(
            weights[f"domains.b.graph.{way}.target"], weights[f"domains.b.graph.{way}.features"]
        )
        assert abs(sums - 1).max() < 1e-5
    assert (members(run["checkpoint"], 3, "--domain=b")["msl"].std(1) > 0).all()


def test_a_member_is_the_same_among_any_others_and_on_any_ranks(model):
    all_of_them = members(model["checkpoint"], 7)["msl"]
    assert len({member.tobytes() for member in all_of_them[0]}) == 7
    assert np.array_equal(members(model["checkpoint"], 2)["msl"], all_of_them[:, :2])
    assert np.array_equal(
        tl.forecast(model["checkpoint"], date=DATE, steps=2, **FAST)["msl"], all_of_them[:, 0]
    )
    assert np.array_equal(members(model["checkpoint"], 7, ranks=3)["msl"], all_of_them)
    assert (
        abs(members(model["checkpoint"], 7, "parallel.member_groups=2", ranks=4)["msl"] - all_of_them).max()
        < 1e-4 * all_of_them.std()
    )
    assert not np.array_equal(members(model["checkpoint"], 2, "train.seed=2")["msl"], all_of_them[:, :2])


def test_a_forecast_without_members_says_that_it_is_the_control(model):
    result = tl.run(
        "forecast", model["checkpoint"], "ensemble.members=8", f"--date={DATE}", "--output=f.nc", **FAST
    )
    assert result["members"] == 1 and "only the control" in result["log"]


def test_products(model):
    members(
        model["checkpoint"],
        6,
        "--region-only",
        "--quantiles=0,0.3,1",
        "--thresholds=2t=280,275,10si=1",
        build=tl.SANITIZED,
    )
    data = oracle.with_speed(xr.load_dataset("forecast.nc"))
    assert data.msl.dims == ("time", "member", "y", "x")
    for name in ("2t", "10si"):
        values, close = data[name].astype(float), {"rel": 1e-5, "abs": 1e-6}
        assert data[f"{name}_mean"].values == pytest.approx(values.mean("member").values, **close)
        assert data[f"{name}_spread"].values == pytest.approx(values.std("member", ddof=1).values, **close)
        assert data[f"{name}_quantile"].values == pytest.approx(
            values.quantile([0, 0.3, 1], "member").transpose("time", ...).values, **close
        )
        expected = (
            (values >= data[f"{name}_threshold"]).mean("member").transpose(*data[f"{name}_probability"].dims)
        )
        assert 0 < expected.mean() < 1 and data[f"{name}_probability"].values == pytest.approx(
            expected.values
        )


def with_members(source, name, offsets):
    """The first member is the source's; the others have these offsets in msl."""
    copy = tl.select(source, name, dates=slice(24, 26))
    data = np.repeat(copy["data"][:], 1 + len(offsets), axis=2)
    data[:, copy.attrs["variables"].index("msl"), 1:] += np.array(offsets, "f4")[:, None]
    zarr.open_group(name).array("data", data, chunks=(1, *data.shape[1:]), overwrite=True)


def test_perturbations_are_centred_on_the_analysis(base, planet):
    with_members(planet / "global.zarr", "members.zarr", [700, 1100, 1200])
    found = members(base, 5, "global=members.zarr", build=tl.SANITIZED)["msl"]
    assert np.array_equal(
        members(base, 5, "--perturbations=members.zarr")["msl"],
        members(base, 5, "global=members.zarr")["msl"],
    )
    for member, offset in [(0, 0), (1, -300), (3, 200), (4, 300)]:
        for name in ("global", "region"):
            copy = tl.select(planet / f"{name}.zarr", f"{name}.zarr", dates=slice(24, 26))
            copy["data"][:, copy.attrs["variables"].index("msl")] += offset
        expected = tl.forecast(
            base, "global=global.zarr", "domains.alps.dataset=region.zarr", date=DATE, steps=2, **FAST
        )["msl"]
        assert abs(found[:, member] - expected).max() < 0.1
    assert "all members would be the same" in tl.refused(
        "forecast", base, f"--date={DATE}", "--members=2", "--output=f.nc", **FAST
    )


def test_ensemble_scores(model, base, planet):
    options = ["--members=4", "--steps=2", "--thresholds=2t=278"]
    result = tl.run("verify", base, model["checkpoint"], *options, "--names=base,ens", "--places=Town=47,10")
    span = ["--date", result["first"], "--until", result["last"], "--region-only", "--output=f.nc"]
    forecast = oracle.forecasts(tl.run("forecast", model["checkpoint"], *options, *span, **FAST)["outputs"])[
        "2t"
    ].sel(lead=12, drop=True)
    analysis = oracle.analysis(planet / "region.zarr")
    truth, weights = (
        analysis["2t"].sel(time=forecast.start + np.timedelta64(12, "h")).reset_coords(drop=True),
        oracle.weights(analysis),
    )

    def row(table, name="ens"):
        (found,) = [
            r
            for r in result[table]
            if (r["model"], r["area"], r["variable"], r["lead_hours"]) == (name, "alps", "2t", 12)
        ]
        return found

    found = row("scores")
    crps = scores.probability.crps_for_ensemble(forecast, truth, "member", method="fair", weights=weights)
    assert found["crps"] == pytest.approx(float(crps), rel=1e-4)
    assert (
        row("scores", "base")["crps"] == row("scores", "base")["mae"]
        and row("scores", "base")["spread"] is None
    )
    variance, error = (
        float(x.weighted(weights).mean())
        for x in (forecast.var("member", ddof=1), (forecast.mean("member") - truth) ** 2)
    )
    assert found["spread_over_error"] == pytest.approx(np.sqrt(5 / 4 * variance / error), rel=1e-4)
    ranks = [float(((forecast < truth).sum("member") == r).weighted(weights).mean()) for r in range(5)]
    assert found["ranks"] == pytest.approx(ranks, abs=2e-3)
    brier = scores.probability.brier_score_for_ensemble(
        forecast, truth, "member", 278, fair_correction=False, weights=weights
    )
    assert row("events")["brier"] == pytest.approx(brier.item(), rel=1e-4)
    assert sum(row("spectra")["power"]) > sum(row("spectra")["power_of_mean"])
    with open(result["report"]) as page:
        text = page.read()
    assert all(part in text for part in ("ens: spread", "Rank histogram of ens", "control", "Town"))


@pytest.mark.parametrize("kind", [[], ["--training"]])
def test_an_export_is_the_same_ensemble(model, small, kind):
    tl.run("export", model["checkpoint"], *kind, "--output=model.ckpt")
    assert np.array_equal(members("model.ckpt", 3, *small[:2])["msl"], members(model["checkpoint"], 3)["msl"])
    found = tl.run("inspect", "model.ckpt")
    assert (found["model"]["truncation"], found["recipe"]["ensemble.members"]) == (3, 4)
    assert not found.get("cannot_train")


def test_validation_has_the_crps_of_the_loss(model):
    assert all(0 < s["crps"] < s["rmse"] and s["spread"] > 0 for s in model["validation"]["scores"])
    assert tl.curve(model["folder"], "val_alps_crps_metric/alps/msl/1")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("ensemble.members=1", "the CRPS needs two"),
        ("loss.function=mse", "the loss is crps"),
        ("ensemble.truncation=n320", "give off, or a grid"),
        ("ensemble.truncation=o32", "choose a coarser grid"),
    ],
)
def test_a_bad_setting(model, setting, message):
    assert message in tl.refused(
        "warmstart", model["checkpoint"], setting, status=1 if "o32" in setting else 2, **FAST
    )

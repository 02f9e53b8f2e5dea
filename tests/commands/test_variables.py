"""Variables by name: renamed, added, dropped, computed, summed and imputed."""

import numpy as np
import pytest
import tl
import zarr
from faults import Copy

AIFS = tl.ROOT / "tests" / "data" / "aifs"
DATE = "2020-01-01T12"


def with_more(odd, source_index=3, names=("t_500", "sst"), parts=("global", "regional")):
    """The fixture with more variables, which are copies of 2t."""
    for part in parts:
        dataset = tl.select(
            tl.ODD / f"{part}.zarr", f"{part}.zarr", variables=[*range(8), *[source_index] * len(names)]
        )
        dataset.attrs["variables"] = [*dataset.attrs["variables"][:8], *names]
    return [
        odd[0],
        "global=global.zarr" if "global" in parts else odd[1],
        "domains.sea.dataset=regional.zarr",
    ]


def edited(*words):
    return tl.run("warmstart", *words, "train.steps=0")


def roles(run):
    return {v["name"]: v["role"] for v in tl.run("inspect", run["folder"])["variables"]}


def test_new_variables_leave_the_old_outputs_as_they_were(odd):
    words = with_more(odd, names=("t_500", "sst", "sd"))
    run = edited(*words, "variables={add: [t, sst, sd, cos_julian_day], diagnostic: sd, forcing: sst}")
    assert list(roles(run).items())[8:] == [
        ("t_500", "prognostic"),
        ("sst", "forcing"),
        ("sd", "diagnostic"),
        ("cos_julian_day", "forcing"),
    ]
    assert "emb_nodes_src.weight: 6 variables kept, 3 new, 0 dropped" in run["log"]
    before, after = tl.forecast(*odd, date=DATE, steps=2), tl.forecast(run["folder"], date=DATE, steps=2)
    assert all(
        np.allclose(before[name], after[name], rtol=1e-5, atol=1e-5 * before[name].std()) for name in before
    )
    globe = zarr.open_group("global.zarr", mode="r")
    assert np.allclose(after["sd"], globe["mean"][3]) and np.isclose(
        after["t_500"][1, -1], globe["data"][2, 3, 0, -1]
    )
    trained = tl.tensors(tl.run("warmstart", run["checkpoint"], "train={steps: 2, warmup: 0}")["checkpoint"])
    assert np.abs(trained["model.encoder.emb_nodes_src.weight"]).min(axis=0).min() > 0


def test_dropping_a_variable_keeps_the_others_weights(odd):
    whole, less = (
        tl.tensors(edited(*odd, *more)["checkpoint"]) for more in ([], ["variables.drop=[q, TCC]"])
    )
    name = "model.encoder.emb_nodes_src.weight"
    gone = [6 * time + column for time in range(3) for column in (3, 5)]  # tp and cp are no inputs
    assert np.array_equal(np.delete(whole[name], gone, axis=1), less[name])
    name = "model.decoder.node_data_extractor.1.weight"
    assert np.array_equal(whole[name][:4], less[name])
    assert "drop both or neither" in tl.refused("warmstart", *odd, "variables.drop=tp", status=2)


def test_a_set_adds_and_drops(odd):
    run = edited(*with_more(odd), "variables.set=[2t, 't_*', lsm]")
    assert list(roles(run)) == ["t_850", "lsm", "2t", "t_500"]
    assert "asks for 10u" in tl.refused("warmstart", *odd, "variables.set=mlpp-47")


def test_a_renamed_variable_is_found_under_either_name(odd):
    other = tl.copy_dataset(tl.ODD / "regional.zarr", "other.zarr")
    other.attrs["variables"] = [
        {"2t": "t2m", "tp": "rain"}.get(name, name) for name in other.attrs["variables"]
    ]
    run = edited(*odd, "domains.sea.dataset=other.zarr", "variables.rename={2t: t2m, tp: rain}")
    before, after = tl.forecast(*odd, date=DATE, steps=2), tl.forecast(run["folder"], date=DATE, steps=2)
    assert run["tensors"]["remapped"] == 0
    assert all(np.array_equal(before[a], after[b]) for a, b in [("2t", "t2m"), ("tp", "rain"), ("cp", "cp")])


def test_a_variable_that_only_the_region_has(odd):
    run = edited(*with_more(odd, parts=["regional"]), "variables.add=sst")
    found = tl.forecast(
        tl.run("warmstart", run["checkpoint"], "train={steps: 2, rollout: 2}")["folder"], date=DATE, steps=2
    )
    assert np.isfinite(found["sst"][:, :63]).all() and np.isnan(found["sst"][:, 63:]).all()


@pytest.mark.parametrize(
    ("setting", "status", "message"),
    [
        ("variables.add=sts", 1, "variables.add names sts"),
        ("variables.drop=w_*", 1, "variables.drop names w_*"),
        ("variables.rename.t2m=2t", 2, "the model has 2t already"),
        ("variables.rename.t2m=air", 2, "the model has no t2m"),
        ("variables.forcing=cos_latitude", 2, "list it under variables.add too"),
        ("variables={forcing: 2t, diagnostic: 2t}", 2, "under both"),
        ("variables.set=[lsm]", 1, "no prognostic variable"),
    ],
)
def test_a_bad_edit(odd, setting, status, message):
    assert message in tl.refused("warmstart", *odd, setting, status=status)


def test_computed_forcings_are_earthkits_and_imputed_points_stay_missing():
    tl.select(AIFS / "global.zarr", "bare.zarr", variables=slice(6))
    stored, computed = (
        tl.forecast(AIFS / "last.ckpt", f"global={path}", date="2020-12-30T12", steps=4)
        for path in (AIFS / "global.zarr", "bare.zarr")
    )
    assert all(np.allclose(stored[name], computed[name], atol=2e-5, equal_nan=True) for name in stored)
    land = np.isnan(zarr.open_group("bare.zarr", mode="r")["data"][0, 1, 0])
    assert (
        land.any() and (np.isnan(stored["sst"]) == land).all() and (np.isnan(stored["swvl1"]) == ~land).all()
    )


def finer(name, hours, metadata):
    """The region at shorter intervals. Rain is shared out unevenly, and other fields are wrong in between."""
    n = 6 // hours
    dataset = tl.select(tl.ODD / "regional.zarr", name, dates=np.repeat(np.arange(6), n))
    dataset["dates"][:] += np.tile(np.arange(1 - n, 1) * np.timedelta64(hours, "h"), 6)
    data, share = dataset["data"][:], np.arange(1, n + 1) / (n * (n + 1) / 2)
    data[np.arange(6 * n) % n < n - 1, 1:] += 3
    for rain in (0, 4):
        data[:, rain] = np.repeat(data[n - 1 :: n, rain], n, axis=0) * np.tile(share, 6)[:, None, None]
        dataset["mean"][rain] /= n
        dataset["stdev"][rain] /= n
    dataset["data"][:] = data
    dataset.attrs["variables_metadata"] = dict.fromkeys(("tp", "cp"), metadata)
    return dataset


def losses(*words):
    return tl.curve(tl.run("warmstart", *words, "train={steps: 2, batch: 2}")["folder"])


@pytest.mark.parametrize("hours", [1, 3])
def test_finer_data_is_summed_to_the_models_step(odd, hours):
    finer("fine.zarr", hours, {"process": "accumulation", "period": [6 - hours, 6]})
    assert np.allclose(losses(*odd, "domains.sea.dataset=fine.zarr"), losses(*odd), rtol=1e-5)


def test_finer_data_that_does_not_state_its_period_needs_the_users_word(odd):
    dataset, words = finer("fine.zarr", 3, {}), [*odd, "domains.sea.dataset=fine.zarr"]
    assert "does not say over which period" in tl.refused("warmstart", *words)
    assert np.allclose(losses(*words, "data.accumulated_over=3h"), losses(*odd), rtol=1e-5)
    dataset.attrs["missing_dates"] = ["2020-01-02T03"]
    assert "from 2 samples" in tl.run("warmstart", *words, "data.accumulated_over=3h", "train.steps=1")["log"]


def test_a_region_far_from_its_globe_is_refused(odd):
    assert "warning" not in edited(*odd)["log"]
    warm = Copy(tl.ODD / "regional.zarr", "warm.zarr")
    warm["2t"] += 4 * warm["2t"].std()
    warm.save()
    assert "warm.zarr has 2t with mean" in tl.refused("warmstart", *odd, "domains.sea.dataset=warm.zarr")

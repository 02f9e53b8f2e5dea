"""Imputers, post-processors and edge attributes give Anemoi's numbers. make_processors.py makes the files."""

import numpy as np
import pytest
import tl
import zarr

FOLDER = tl.ROOT / "tests" / "data" / "processors"
GLOBE = f"global={FOLDER}/global.zarr"
ONE_SAMPLE = ["split={train: [2020-01-01, 2020-01-01T18], validate: null}", "train={batch: 1, rollout: 2}"]


def check_forecast(checkpoint, name, *words, renamed=None, **options):
    dataset = zarr.open_group(str(FOLDER / "global.zarr"), mode="r")
    expected = np.load(FOLDER / f"{name}.npz")["steps"]
    ours = tl.forecast(checkpoint, *words, date="2020-01-01T06", steps=3, **{"build": tl.PLAIN, **options})
    for v, variable in list(enumerate(dataset.attrs["variables"]))[1:]:
        found = ours[(renamed or {}).get(variable, variable)].reshape(3, -1)
        found = np.where(np.abs(found) < 1e30, found, np.nan)
        np.testing.assert_allclose(
            found, expected[..., v], rtol=0, atol=2e-4 * dataset["stdev"][v], err_msg=variable
        )


@pytest.mark.parametrize("name", ["physical", "normalised", "dynamic"])
def test_forecasts_and_losses_are_anemois_also_after_a_round_trip(name):
    checkpoint = FOLDER / f"{name}.ckpt"
    check_forecast(checkpoint, name, GLOBE, build=tl.SANITIZED if name == "physical" else tl.PLAIN)

    run = tl.run(
        "warmstart", checkpoint, GLOBE, *ONE_SAMPLE, "train.steps=1", "train.lr=1e-12", build=tl.PLAIN
    )
    assert tl.curve(run["folder"])[0][1] == pytest.approx(np.load(FOLDER / f"{name}.npz")["loss"], rel=1e-4)
    check_forecast(run["folder"], name)

    if name != "dynamic":
        tl.run("export", run["folder"], "--output", "exported.ckpt", build=tl.PLAIN)
        check_forecast("exported.ckpt", name, GLOBE)


def test_shards_give_the_same_forecast():
    check_forecast(FOLDER / "physical.ckpt", "physical", GLOBE, "parallel.shards=2", ranks=2)


def test_processors_follow_renamed_variables_and_hold_on_to_those_they_need():
    words = [FOLDER / "physical.ckpt", GLOBE, *ONE_SAMPLE, "train.steps=0"]
    renamed = {"2t": "t2", "ci": "ice", "snowc": "cover"}
    run = tl.run("warmstart", *words, f"variables.rename={renamed}", build=tl.PLAIN)
    check_forecast(run["folder"], "physical", renamed=renamed)

    assert "stl1 are filled with 2t" in tl.refused(
        "warmstart", *words, "variables.drop=[2t]", status=2, build=tl.PLAIN
    )
    assert "depends on that of sd" in tl.refused(
        "warmstart", *words, "variables.drop=[sd]", status=2, build=tl.PLAIN
    )
    assert tl.run("warmstart", *words, "variables.drop=[2t,stl1,sd,snowc,swvl1]", build=tl.PLAIN)["finished"]


def test_a_new_graph_has_the_edge_attributes_of_the_base():
    words = [GLOBE, *ONE_SAMPLE, "train.steps=0", "graph.mesh_level=2"]
    run = tl.run("warmstart", FOLDER / "physical.ckpt", *words, build=tl.PLAIN)
    graph = tl.tensors(run["checkpoint"], "graph.")
    lengths, both, directions = (
        graph[f"graph.{stage}.features"] for stage in ("encoder", "processor", "decoder")
    )
    assert lengths.ndim == 1 and lengths.min() >= 0
    for vectors in (both[:, :2], directions):
        sizes = np.linalg.norm(vectors, axis=1)
        assert vectors.shape[1] == 2 and np.ptp(sizes) < 1e-3 * sizes.max()
    assert both[:, 2].min() > 0

    assert "own graph only" in tl.refused("warmstart", FOLDER / "normalised.ckpt", *words, build=tl.PLAIN)

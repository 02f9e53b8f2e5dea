"""tl-graph, and transfers between graphs of every kind."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tl

pytestmark = pytest.mark.xdist_group("graphs")
AIFS = tl.ROOT / "tests" / "data" / "aifs"


def test_a_saved_graph_is_the_one_that_training_builds(odd):
    change = ["domains.sea={thinning: 1, mesh_level: 4, loss_share: 0.6}", "graph.decoder_neighbours=3"]
    (report,) = tl.run("graph", *odd, *change, "--output", "out/sea.graph")["graphs"]
    built, loaded = (
        tl.run("warmstart", *odd, *more, "train.steps=1")["checkpoint"]
        for more in (change, ["domains.sea.thinning=1", "graph.file=out/sea.graph"])
    )
    assert tl.same_tensors(built, loaded)
    graph = tl.tensors(built)
    assert report["regional_points"] == 221 and report["mesh_nodes"] == len(graph["graph.mesh"])
    assert report["unfed_points"] == report["points"] - len(set(graph["graph.encoder.source"]))
    assert report["comparison"]["points"]["new"] == 221 - 63 and not report["comparison"]["same"]
    assert report["suggested_regional_level"] == 3 and report["regional_spacing_km"] == pytest.approx(
        275, rel=0.03
    )
    assert tl.run("graph", built, "--compare", "out/sea.graph")["graphs"][0]["comparison"]["same"]
    assert tl.run("inspect", "out/sea.graph")["kind"] == "tlkit graph"


def test_a_stale_graph_is_never_used(odd):
    tl.run("graph", *odd, "--output", "g.safetensors")
    tl.copy_dataset(tl.ODD / "regional.zarr", "moved.zarr")["longitudes"][:] += 0.01
    words = [*odd, "graph.file=g.safetensors"]
    for change in ("domains.sea.dataset=moved.zarr", "domains.sea.thinning=1"):
        assert "is not the data's" in tl.refused("warmstart", *words, change)
    for key in ("domains.sea.margin_km", "graph.mesh_level", "graph.encoder_neighbours"):
        assert f"{key} is not what" in tl.refused("warmstart", *words, f"{key}=2", status=2)


def test_the_bases_mesh_can_stay_under_other_data(odd):
    own = tl.run("warmstart", *odd, "train.steps=0")
    words = ["graph={mesh: base, encoder_neighbours: 2}", "domains.sea.thinning=1", "train.steps=1"]
    other = tl.run("warmstart", *odd, *words)
    assert all(
        tl.same_tensors(own["checkpoint"], other["checkpoint"], f"graph.{part}")
        for part in ("mesh", "processor")
    )
    assert "feed no mesh node" in other["log"] and "feed no mesh node" not in own["log"]


def test_weights_are_not_overwritten(odd):
    shutil.copyfile(odd[0], "base.ckpt")
    assert "which this command reads" in tl.refused("graph", "base.ckpt", "--output", "base.ckpt", status=2)
    assert Path("base.ckpt").read_bytes() == odd[0].read_bytes()


def test_pictures(small, odd):
    tl.run("graph", *small, "--output", "mesh.PNG", "--draw", "mesh.svg", build=tl.PLAIN)
    assert Path("mesh.PNG").read_bytes()[:4] == b"\x89PNG" and Path("mesh.PNG").stat().st_size > 30_000
    drawn = [element.get("d", "") for element in ElementTree.parse("mesh.svg").iter()]
    assert max(path.count("L") for path in drawn) > 100


@pytest.fixture(scope="module")
def trained(small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    tl.run(
        "dataset", "simulate", folder, "--days=8", "--grid=12", "--rows=17", "--columns=21", build=tl.PLAIN
    )
    tl.copy_dataset(folder / "region.zarr", str(folder / "moved.zarr"))["longitudes"][:] += 7
    words = [
        *small,
        "graph.mesh_level=2",
        "train={steps: 200, lr: 1e-2}",
        "loss.weights.2t=10",
        f"output={folder}",
    ]
    return folder, tl.run("train", *words, build=tl.PLAIN)


@pytest.mark.parametrize(
    "change",
    [
        "global={}/global.zarr",
        "domains.alps.dataset={}/region.zarr",
        "domains.alps.dataset={}/moved.zarr",
        "domains.alps.thinning=2",
        "domains.alps.mesh_level=5",
        "graph.mesh_level=3",
        "graph.encoder_neighbours=9",
        "graph.decoder_neighbours=4",
        "domains=null",
    ],
)
def test_skill_survives_a_change_of_graph(small, trained, change):
    folder, base = trained
    run = tl.run("warmstart", base["checkpoint"], small[4], change.format(folder), "train.steps=0")
    assert run["tensors"]["remapped"] > 0
    outside = [score for score in run["validation"]["scores"] if score["variable"] == "2t"][-1]
    assert outside["rmse"] < 0.97 * outside["persistence"]


def test_a_transformer_keeps_its_mesh_on_new_data_and_refines_it_on_request():
    region = tl.select(AIFS / "global.zarr", "region.zarr", points=slice(30))
    latitudes, longitudes = np.meshgrid(np.arange(40, 50, 2), np.arange(0, 12, 2), indexing="ij")
    region["latitudes"][:], region["longitudes"][:] = latitudes.ravel(), longitudes.ravel()
    region.attrs["field_shape"] = [5, 6]
    words = [AIFS / "last.ckpt", f"global={AIFS}/global.zarr", "train={steps: 1, batch: 1}"]
    own, kept, refined = (
        tl.run("warmstart", *words, *more)["checkpoint"]
        for more in (
            [],
            ["domains.x.dataset=region.zarr"],
            ["domains.x={dataset: region.zarr, mesh_level: 6}"],
        )
    )
    back = tl.run("warmstart", refined, "domains=null", "train.steps=0")["checkpoint"]
    assert tl.same_tensors(own, kept, "graph.mesh") and not tl.tensors(kept, "graph.processor")
    mesh = tl.tensors(refined)["graph.mesh"]
    assert len(mesh) > 1650 and np.all(np.diff(mesh[:, 0]) <= 0)
    assert np.allclose(tl.tensors(back)["graph.mesh"], tl.tensors(own)["graph.mesh"], atol=1e-6)
    assert "which has no mesh_level" in tl.refused("warmstart", *words, "graph.mesh_level=3", status=2)


@pytest.mark.cold
def test_a_transformer_from_scratch_has_memory_linear_in_its_mesh(small):
    words = [
        small[0],
        "model={processor: transformer, window: 32, channels: 8, heads: 8, layers: 1, qk_norm: true}",
        "train={steps: 1, batch: 1}",
    ]
    few, many = (tl.run("train", *words, f"graph.mesh=O{n}", build=tl.PLAIN)["peak_bytes"] for n in (4, 64))
    assert many - few < 200e6  # the scores of all pairs of 18,688 nodes would take 11 GB
    assert "for a transformer" in tl.refused("train", small[0], "graph.mesh=o8", status=2)


def test_a_transformer_with_the_fused_matrix_of_2025():
    one, other = (
        tl.run("warmstart", AIFS / file, f"global={AIFS}/global.zarr", "train.steps=0")["checkpoint"]
        for file in ("last.ckpt", "fused.ckpt")
    )
    assert tl.same_tensors(one, other, "model.")

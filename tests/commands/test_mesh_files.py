"""Meshes from ICON's grid files, as anemoi-graphs builds them, and from lists of nodes."""

import shutil
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import tl

FOLDER = tl.ROOT / "tests" / "data" / "icon"
EXPECTED = np.load(FOLDER / "expected.npz")
MODEL = ["model={channels: 8, heads: 2, layers: 1}", "train={steps: 1, batch: 1}"]


@pytest.fixture
def cells():
    """The settings of a dataset on the grid's cells."""
    longitudes, latitudes = np.degrees(EXPECTED["cells"].T)
    with netCDF4.Dataset("cells.nc", "w") as file:
        file.createDimension("time", 4)
        file.createDimension("cell", len(latitudes))
        file.createVariable("time", "f8", ("time",))[:] = [0, 6, 12, 18]
        file["time"].units = "hours since 2020-01-01"
        for name, values, units in [("lat", latitudes, "degrees_north"), ("lon", longitudes, "degrees_east")]:
            file.createVariable(name, "f8", ("cell",))[:] = values
            file[name].units = units
        field = file.createVariable("t2m", "f4", ("time", "cell"))
        field[:] = 280 + 10 * np.cos(np.radians(latitudes + longitudes) + np.arange(4)[:, None])
        field.setncatts({"units": "K", "coordinates": "lat lon"})
    return ["global=cells.nc", "split={train: [2020-01-01, 2020-01-01T18], validate: null}"]


def pairs(graph, stage):
    return sorted(
        zip(graph[f"graph.{stage}.source"].tolist(), graph[f"graph.{stage}.target"].tolist(), strict=True)
    )


def graph_of(*words, command="train", build=tl.PLAIN):
    run = tl.run(command, *words, build=build)
    return tl.tensors(run["checkpoint"], "graph."), run["folder"]


@pytest.mark.parametrize("level", [1, 3])
def test_icons_graph_is_that_of_anemoi_graphs(cells, level):
    words = [*cells, *MODEL, f"graph={{mesh_file: {FOLDER}/grid.nc, mesh_level: {level}}}"]
    graph, _ = graph_of(*words, build=tl.SANITIZED if level == 1 else tl.PLAIN)
    np.testing.assert_allclose(graph["graph.mesh"], EXPECTED[f"mesh_{level}"][:, ::-1], atol=1e-6)
    assert pairs(graph, "processor") == sorted(map(tuple, EXPECTED[f"processor_{level}"].tolist()))
    assert pairs(graph, "encoder") == sorted(map(tuple, EXPECTED[f"encoder_{level}"].tolist()))
    assert pairs(graph, "decoder") == sorted(map(tuple, EXPECTED[f"encoder_{level}"][:, ::-1].tolist()))


def test_a_model_moves_to_other_points_after_its_grid_file_has_gone(cells):
    shutil.copy(FOLDER / "grid.nc", ".")
    before, base = graph_of(*cells, *MODEL, "graph.mesh_file=grid.nc")
    assert len(before["graph.mesh"]) == 162
    Path("grid.nc").unlink()

    with netCDF4.Dataset("cells.nc", "a") as file:
        file["lon"][:] += 1
    after, _ = graph_of(base, *cells, "train.steps=0", "graph.transfer=plain", command="warmstart")
    assert pairs(after, "processor") == pairs(before, "processor")
    assert pairs(after, "encoder") == sorted((point, node) for node, point in pairs(after, "decoder"))


def test_a_transformer_takes_a_list_of_nodes_in_its_order(cells):
    nodes = np.random.default_rng(0).uniform([-80, 0], [80, 360], (50, 2))
    np.savez("mesh.npz", lat=nodes[:, 0], lon=nodes[:, 1])
    words = [*cells, *MODEL, "graph.mesh_file=mesh.npz"]
    graph, _ = graph_of(*words, "model.processor=transformer")
    np.testing.assert_allclose(graph["graph.mesh"], np.radians(nodes), atol=1e-6)
    assert "suits only a transformer" in tl.refused("train", *words, status=2, build=tl.PLAIN)


def test_other_files_are_refused_by_what_they_lack(cells):
    assert "no array vlat" in tl.refused("train", *cells, *MODEL, "graph.mesh_file=cells.nc", build=tl.PLAIN)
    shutil.copyfile(FOLDER / "grid.nc", "grid.nc")
    words = [*cells, *MODEL, "graph.mesh_file=grid.nc"]
    assert "finest level is 3" in tl.refused("train", *words, "graph.mesh_level=4", build=tl.PLAIN)
    with netCDF4.Dataset("grid.nc", "a") as file:
        file["edge_vertices"][0, 5] = 9999
    assert "names a vertex that it lacks" in tl.refused("train", *words, build=tl.PLAIN)


@pytest.mark.parametrize("seed", range(6))
def test_a_grid_file_with_wrong_numbers_harms_no_memory(cells, seed):
    random = np.random.default_rng(seed)
    name, most = [("edge_vertices", 642), ("vertex_of_cell", 642), ("refinement_level_v", 5)][seed % 3]
    shutil.copyfile(FOLDER / "grid.nc", "grid.nc")
    with netCDF4.Dataset("grid.nc", "a") as file:
        table = file[name][:]
        is_wrong = random.random(table.shape) < (0.01 if seed < 3 else 0.7)
        file[name][:] = np.where(is_wrong, random.integers(1, most + 1, table.shape), table)

    process = tl.start(
        "graph", *cells, MODEL[0], "graph={mesh_file: grid.nc, mesh_level: 2}", "--output", "g"
    )
    log = process.communicate()[1]
    assert process.returncode == 0 or (process.returncode == 1 and "tl-graph: " in log), log

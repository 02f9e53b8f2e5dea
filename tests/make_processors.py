"""Rewrites tests/data/processors and tests/data/icon with Anemoi from PyPI (`make fixtures`).

The models in processors have imputers and post-processors on either side of the normaliser, and unusual
attributes on their edges. Each has the loss of one sample, and three steps of a forecast that is fed back as
anemoi-inference does it.

icon has a small grid file in ICON's layout, and the edges that anemoi-graphs makes of it.
"""

import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import netCDF4
import numpy as np
import zarr

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bench"))
import releases
import synthetic

DATA = Path(__file__).resolve().parent / "data"
# Anemoi's forecasts copy the wrong variable if a diagnostic one comes before it, so those come last.
VARIABLES = ["lsm", "2t", "stl1", "sst", "ci", "sd", "swvl1", "tcc", "tp", "cp", "snowc"]
STEPS = 3


def processor(name, **config):
    module = "imputer" if "Imputer" in name else "postprocessor"
    return {
        "_target_": f"anemoi.models.preprocessing.{module}.{name}",
        "config": {"default": "none", **config},
    }


def valued(name, values, **config):
    block = processor(name, **config)
    return {**block, "config": block["config"] | values}


NORMALISER = {
    "_target_": "anemoi.models.preprocessing.normalizer.InputNormalizer",
    "config": {"default": "mean-std", "std": ["tp", "cp"], "max": ["lsm"], "remap": {"cp": "tp"}},
}
PHYSICAL = {
    "missing": processor("ConditionalNaNPostprocessor", remap="sd", nan=["snowc", "swvl1"]),
    "ice": valued("ConditionalZeroPostprocessor", {12.5: ["tcc"], 0: ["tp"]}, remap="ci"),
    "constant": valued("ConstantImputer", {0: ["ci", "sd"], 3.5: ["swvl1"]}),
    "mean": processor("InputImputer", mean=["sst"]),
    "copy": valued("CopyImputer", {"2t": ["stl1"]}),
    "clamp": processor("Postprocessor", relu=["ci", "cp"], hardtanh_0_1=["snowc"]),
    "normalizer": NORMALISER,
    "floor": valued("NormalizedReluPostprocessor", {9.0: ["sst"]}, normalizer="min-max"),
}
NORMALISED = {
    "floor": valued("NormalizedReluPostprocessor", {10.0: ["2t"]}),
    "normalizer": NORMALISER,
    "missing": processor("ConditionalNaNPostprocessor", remap="sd", nan=["snowc"]),
    "constant": valued("ConstantImputer", {0.5: ["ci", "sd", "sst", "swvl1"]}),
    "copy": valued("CopyImputer", {"2t": ["stl1"]}),
    "ice": valued("ConditionalZeroPostprocessor", {-1: ["tcc", "ci"], 2: ["tp"]}, remap="ci"),
    "clamp": processor("Postprocessor", relu=["ci"], hardtanh=["tcc"]),
}
DYNAMIC = {
    "mean": processor("DynamicInputImputer", mean=["sst"], maximum=["ci"]) | {"_convert_": "all"},
    "copy": valued("DynamicCopyImputer", {"2t": ["stl1"]}),
    "normalizer": NORMALISER,
    "constant": valued("DynamicConstantImputer", {0.5: ["sd", "swvl1"]}),
}
STAGES = ["model.encoders.0.mapper", "model.processor", "model.decoders.0.mapper"]


def case(release, processors, **settings):
    data = "data.datasets.data" if release == "0.19" else "data"
    return releases.Case(
        release,
        choices=["model=graphtransformer", "graph=multi_scale"],
        globe="../global.zarr",
        rollout=2,
        settings={
            "config_validation": False,
            "model.num_channels": 8,
            "model.processor.num_layers": 1,
            "graph.nodes.hidden.node_builder.resolution": 1,
            f"{data}.processors": processors,
            f"{data}.forcing": ["lsm"],
            f"{data}.diagnostic": ["tp", "cp", "snowc"],
            **settings,
        },
    )


def edge_attributes(*of_stages):
    return {
        f"{stage}.sub_graph_edge_attributes": names for stage, names in zip(STAGES, of_stages, strict=True)
    }


def write_data(path):
    grid = synthetic.octahedral(4)
    synthetic.write_dataset(path, grid, VARIABLES, 6)
    dataset = zarr.open_group(str(path))
    data = dataset["data"][:]
    data[:, 0] = data[0, 0]
    for name in ("ci", "snowc"):
        data[:, VARIABLES.index(name)] -= data[:, VARIABLES.index(name)].mean()

    land = np.sin(np.radians(2 * grid.longitudes + grid.latitudes)) > 0.3
    gaps = {"sst": land, "ci": land, "stl1": ~land, "sd": ~land, "swvl1": ~land & (grid.latitudes > 0)}
    for name, where in gaps.items():
        data[:, VARIABLES.index(name), 0, where] = np.nan
    dataset["data"][:] = data
    for name, method in {"mean": "mean", "stdev": "std", "minimum": "min", "maximum": "max"}.items():
        dataset[name][:] = getattr(np, f"nan{method}")(data.astype(np.float64), axis=(0, 2, 3))
    synthetic.describe_as_mars(path)


def roll(checkpoint, dataset):
    """[step, point, variable] with the forcing, under the release that made the checkpoint."""
    import torch
    from trainer import only

    model = torch.load(checkpoint, weights_only=False).eval()
    n_inputs = len(only(model.data_indices).data.input.full)
    states = list(torch.from_numpy(zarr.open_group(dataset)["data"][:2, :, 0]).transpose(1, 2))
    for _ in range(STEPS):
        fields = torch.stack(states[-2:])[None, ..., :n_inputs]
        with torch.no_grad():
            outputs = only(
                model.predict_step({"data": fields} if isinstance(model.data_indices, dict) else fields)
            )
        states.append(torch.cat([states[0][:, :1], outputs.reshape(outputs.shape[-2:])], 1))
    return torch.stack(states[2:]).numpy()


def make_processors(workshop):
    folder = DATA / "processors"
    shutil.rmtree(folder, ignore_errors=True)
    write_data(folder / "global.zarr")
    shutil.copytree(folder / "global.zarr", workshop / "global.zarr")
    unused = {"node_builder": {"_target_": "anemoi.graphs.nodes.TriNodes", "resolution": 0}}
    azimuth = {"_target_": "anemoi.graphs.edges.attributes.Azimuth", "norm": "unit-std"}
    known = edge_attributes(["edge_length"], ["edge_dirs", "edge_length"], ["edge_dirs"])
    other = edge_attributes(
        ["azimuth"], ["edge_length", "azimuth", "edge_dirs"], ["edge_length", "edge_dirs"]
    )
    cases = {
        "physical": case("0.19", PHYSICAL, **known),
        "normalised": case("0.19", NORMALISED, **other, **{"graph.attributes.edges.azimuth": azimuth}),
        "dynamic": case("0.8", DYNAMIC, **{"graph.nodes.unused": unused}),
    }
    if releases.make(cases, workshop):
        sys.exit(1)

    for name, made in cases.items():
        shutil.copy(workshop / name / "inference-last.ckpt", folder / f"{name}.ckpt")
        loss = np.load(workshop / name / "expected.npz")["loss"]
        line = [
            sys.executable,
            __file__,
            folder / f"{name}.ckpt",
            folder / "global.zarr",
            workshop / "steps.npy",
        ]
        subprocess.run(line, env=releases.environment(made.release), check=True)
        np.savez_compressed(folder / f"{name}.npz", loss=loss, steps=np.load(workshop / "steps.npy"))


def bisect(vertices, triangles, random):
    """ICON's vertices are moved by an optimisation, so these lie a little beside the edges' middles."""
    middles = {}
    for a, b in sorted(
        {edge for triangle in triangles for edge in itertools.combinations(sorted(triangle), 2)}
    ):
        middle = (
            vertices[a]
            + vertices[b]
            + 0.2 * np.linalg.norm(vertices[a] - vertices[b]) * random.normal(size=3)
        )
        middles[a, b] = middles[b, a] = len(vertices)
        vertices.append(middle / np.linalg.norm(middle))
    for a, b, c in triangles:
        ab, bc, ca = middles[a, b], middles[b, c], middles[c, a]
        yield from [(a, ab, ca), (b, bc, ab), (c, ca, bc), (ab, bc, ca)]


def write_icon_grid(path):
    import trimesh

    random, root = np.random.default_rng(0), trimesh.creation.icosahedron()
    vertices, triangles, levels = list(root.vertices), root.faces.tolist(), [0] * 12
    for level in (1, 2, 3):
        triangles = list(bisect(vertices, triangles, random))
        levels += [level] * (len(vertices) - len(levels))

    order = random.permutation(len(vertices))
    vertices, levels, triangles = (
        np.array(vertices)[order],
        np.array(levels)[order],
        np.argsort(order)[triangles],
    )
    edges = np.unique(
        np.sort(np.concatenate([triangles[:, pair] for pair in ([0, 1], [1, 2], [2, 0])])), axis=0
    )
    with netCDF4.Dataset(path, "w") as file:
        file.uuidOfHGrid = "synthetic"
        for name, size in {
            "vertex": len(vertices),
            "cell": len(triangles),
            "edge": len(edges),
            "nv": 3,
            "nc": 2,
        }.items():
            file.createDimension(name, size)
        for axis, (x, y, z) in {"vertex": vertices.T, "cell": vertices[triangles].mean(1).T}.items():
            for name, values in {"lat": np.arctan2(z, np.hypot(x, y)), "lon": np.arctan2(y, x)}.items():
                file.createVariable(axis[0] + name, "f8", (axis,))[:] = values
                file[axis[0] + name].units = "radian"
        file.createVariable("refinement_level_v", "i4", ("vertex",))[:] = levels
        file.createVariable("refinement_level_c", "i4", ("cell",))[:] = 3 - (
            np.arange(len(triangles)) % 4 == 3
        )
        file.createVariable("edge_vertices", "i4", ("nc", "edge"))[:] = edges.T + 1
        file.createVariable("vertex_of_cell", "i4", ("nv", "cell"))[:] = triangles.T + 1


def make_icon():
    from anemoi.graphs.generate.icon_mesh import ICONCellDataGrid, ICONMultiMesh

    folder = DATA / "icon"
    folder.mkdir(exist_ok=True)
    write_icon_grid(folder / "grid.nc")
    cells = ICONCellDataGrid(str(folder / "grid.nc"), 3)
    arrays = {"cells": cells.nodeset.gc_vertices}
    for level in (1, 3):
        mesh = ICONMultiMesh(str(folder / "grid.nc"), level)
        arrays[f"mesh_{level}"] = mesh.nodeset.gc_vertices
        arrays[f"processor_{level}"] = mesh.multi_mesh_edges
        arrays[f"encoder_{level}"] = cells.get_grid2mesh_edges(mesh)
    np.savez_compressed(folder / "expected.npz", **arrays)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        np.save(sys.argv[3], roll(*sys.argv[1:3]))
    else:
        with tempfile.TemporaryDirectory(prefix="fixture") as scratch:
            make_processors(Path(scratch))
        make_icon()

"""Rewrites tests/data/ensembles with the trainers of several Anemoi releases (`make fixtures`).

Each case has the loss and the gradients of a two-step rollout on the global data of tests/data/odd, with the
noise that tlkit draws. The matrices are random, so that no symmetry hides a transposition.
"""

import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import scipy.sparse

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bench"))
import releases

DATA = Path(__file__).resolve().parent / "data"
POINTS, MESH, NOISE = 544, 42, 30
STATES, PROGNOSTICS = 12, 4
ENSEMBLE, RESIDUAL = "anemoi.models.layers.ensemble.", "anemoi.models.layers.residual."
GRAPHS = "anemoi.graphs."
SILU = {"_target_": "torch.nn.SiLU"}
TRAINING, INFERENCE = "last.ckpt", "inference-last.ckpt"

# The shape, the format and the seed of each file.
MATRICES = {
    "filter.npz": ((POINTS, POINTS), "coo", 0),
    "noise.npz": ((MESH, NOISE), "csc", 5),
}


def case(release, settings, files=()):
    small = {"graph.nodes.hidden.node_builder.resolution": 1, "model.num_channels": 8}
    small |= {"model.processor.num_layers": 1, "config_validation": False}
    small |= {f"model.{stage}.mlp_hidden_ratio": 1 for stage in ("encoder", "processor", "decoder")}
    small |= {"model.trainable_parameters": {"data": 1, "hidden": 1, "data2hidden": 0, "hidden2data": 0}}
    small |= {"model.trainable_parameters.hidden2hidden": 1}
    choices = ["model=graphtransformer_ens", "graph=multi_scale"]
    options = {"globe": "../../odd/global.zarr", "files": list(files), "rollout": 2, "gradients": True}
    return releases.Case(release, "ensemble_crps", choices, small | settings, **options)


def with_coarse_nodes():
    """A graph that also has edges with weights from the points to 12 coarse nodes, back, and to the mesh."""
    weights = {"_target_": GRAPHS + "edges.attributes.GaussianDistanceWeights", "norm": None, "sigma": 0.5}
    stages = [("data", "hidden"), ("hidden", "hidden"), ("hidden", "data")]
    edges = [
        {
            "source_name": source,
            "target_name": target,
            "edge_builders": [{"_target_": GRAPHS + "edges.KNNEdges", "num_nearest_neighbours": 3}],
            "attributes": "${graph.attributes.edges}" if (source, target) in stages else {"weight": weights},
        }
        for source, target in [*stages, ("data", "coarse"), ("coarse", "data"), ("coarse", "hidden")]
    ]
    coarse = {"node_builder": {"_target_": GRAPHS + "nodes.TriNodes", "resolution": 0}}
    return {"graph.nodes.coarse": coarse, "graph.edges": edges}


LAYER_NORM = {"_target_": "torch.nn.LayerNorm", "eps": 0.1}
HEAD_NORM = {**LAYER_NORM, "eps": 0.3, "bias": False}
CASES = {
    # Injected noise, one matrix alone, and norms with an eps of their own.
    "injected": case(
        "0.9",
        {
            "model.noise_injector._target_": ENSEMBLE + "NoiseInjector",
            "model.noise_injector.layer_kernels": {"LayerNorm": {"_target_": "torch.nn.RMSNorm", "eps": 0.2}},
            "model.processor.layer_kernels.LayerNorm": LAYER_NORM,
            "model.processor.layer_kernels.QueryNorm": HEAD_NORM,
            "model.processor.layer_kernels.KeyNorm": HEAD_NORM,
            "hardware.files.truncation_inv": "filter.npz",
        },
        ["filter.npz"],
    ),
    # The reference as the last input, a truncation along edges, and noise that is normalised by columns.
    "projected": case(
        "0.11",
        {
            **with_coarse_nodes(),
            "model.condition_on_residual": True,
            "model.residual": {
                "_target_": RESIDUAL + "TruncatedConnection",
                "data_nodes": "data",
                "truncation_nodes": "coarse",
                "edge_weight_attribute": "weight",
            },
            "model.noise_injector.noise_matrix": "noise.npz",
            "model.noise_injector.noise_std": 5,
            "model.noise_injector.row_normalize_noise_matrix": True,
            "model.noise_injector.layer_kernels": {"Activation": SILU},
        },
        ["noise.npz"],
    ),
    "noiseless": case(
        "0.11",
        {
            "model.condition_on_residual": True,
            "model.noise_injector._target_": ENSEMBLE + "NoOpNoiseInjector",
            "model.processor.layer_kernels.LayerNorm": {"_target_": "torch.nn.LayerNorm"},
        },
    ),
}
# Each case keeps one checkpoint, and these keep that for inference.
FOR_INFERENCE = ["injected", "noiseless"]


def write_matrices(folder):
    """A row has about 3 entries, which sum to about 1."""
    for name, (shape, form, seed) in MATRICES.items():
        matrix = scipy.sparse.random(*shape, density=3 / min(shape), format=form, dtype=np.float32, rng=seed)
        scipy.sparse.save_npz(folder / name, matrix * np.float32(min(shape) / (1.5 * shape[1])))


def compress(source, target):
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as copy:
        for entry in archive.namelist():
            copy.writestr(zipfile.ZipInfo(entry), archive.read(entry), zipfile.ZIP_DEFLATED, 9)


def numbers_of(name, made):
    """The loss and the gradients. tlkit has the weights on the reference right behind those on the states."""
    with np.load(made / "expected.npz") as stored:
        numbers = {key: stored[key] for key in stored if key == "loss" or key.startswith("grad/")}
    if CASES[name].settings.get("model.condition_on_residual"):
        for layer in ("encoder.emb_nodes_src", "decoder.emb_nodes_dst"):
            gradient = numbers[f"grad/model.model.{layer}.weight"]
            gradient[:, STATES:] = np.roll(gradient[:, STATES:], PROGNOSTICS, axis=1)
    return numbers


def keep(name, made):
    """The checkpoints of releases up to 0.10 have their matrices, and need no files."""
    target = DATA / "ensembles" / name
    target.mkdir(parents=True)
    checkpoint = INFERENCE if name in FOR_INFERENCE else TRAINING
    compress(made / checkpoint, target / checkpoint)
    for path in map(Path, CASES[name].files if CASES[name].release == "0.11" else []):
        shutil.copyfile(made / path.name, target / path.name)
    np.savez_compressed(target / "expected.npz", **numbers_of(name, made))


def make(cases, folder):
    shutil.copytree(DATA / "odd" / "global.zarr", folder / "odd" / "global.zarr", dirs_exist_ok=True)
    write_matrices(folder)
    for each in cases.values():
        each.files = [str(folder / name) for name in each.files]
    failed = releases.make(cases, folder / "ensembles")
    if failed:
        sys.exit(f"Anemoi failed on {', '.join(failed)}")


def main():
    with tempfile.TemporaryDirectory() as folder:
        make(CASES, Path(folder))
        shutil.rmtree(DATA / "ensembles", ignore_errors=True)
        for name in CASES:
            keep(name, Path(folder, "ensembles", name))


if __name__ == "__main__":
    main()

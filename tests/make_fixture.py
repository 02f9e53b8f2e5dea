"""Rewrites the checkpoints in tests/data with Anemoi from PyPI (`make fixtures`).

In odd, everything that can differ from Anemoi's defaults does: three input times, unequal head counts and
learned sizes, a thinned region over the date line, a cut-off encoder, four kinds of bounding, and
unsorted variables.

aifs is built like ECMWF's model: a sliding-window transformer on an octahedral grid, query and key norms, and
imputers before and after the normaliser. Its data has forcings computed by earthkit.

ens is built like AIFS ENS: a transformer with noise, whose reference field is truncated by two matrices from
files. It runs on the data of odd.

gated and silu have the layers and losses that are not Anemoi's defaults, and run on the global data of odd.
gated is a graph transformer with three kinds of gated MLP, RMS norms and Huber's loss; its rmse.npz has the
numbers of the same weights under the RMSE. silu is a transformer with SiLU, the fourth gated MLP and the MAE.

gnn has three GNN stages, each with other MLPs. mixed has a GNN's mappers around a graph transformer with
edge_pre_mlp. Both run on the global data of odd.
"""

import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytorch_lightning as pl
import scipy.sparse
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bench"))
import anemoi.training.train.train
import peer
import synthetic
import zarr
from anemoi.graphs.nodes.builders import from_reduced_gaussian
from anemoi.training.losses import RMSELoss
from earthkit.data import from_source

VARIABLES = ["tp", "t_850", "lsm", "2t", "cp", "q_100", "insolation", "tcc"]
BOUNDING = "anemoi.models.layers.bounding."
SETTINGS = {
    "dataloader.dataset.cutout.0.thinning": 2,
    "task.multistep_input": 3,
    "task.rollout": {"start": 2, "epoch_increment": 0, "maximum": 2},
    "graph.nodes.hidden.node_builder.global_resolution": 1,
    "graph.nodes.hidden.node_builder.lam_resolution": 3,
    "graph.nodes.hidden.node_builder.margin_radius_km": 400,
    "graph.edges.0.edge_builders": [{"_target_": "anemoi.graphs.edges.CutOffEdges", "cutoff_factor": 0.6}],
    "graph.edges.2.edge_builders.0.num_nearest_neighbours": 2,
    "graph.attributes.edges.edge_length.norm": "l2",
    "model.num_channels": 24,
    "model.compile": [],
    "model.processor.num_layers": 2,
    "model.processor.num_chunks": 1,
    "model.processor.num_heads": 3,
    "model.processor.mlp_hidden_ratio": 2,
    "model.encoders.0.mapper.num_heads": 2,
    "model.encoders.0.mapper.mlp_hidden_ratio": 1,
    "model.decoders.0.mapper.num_heads": 1,
    "model.decoders.0.mapper.mlp_hidden_ratio": 1.5,
    "model.node_trainable_parameters": {"data": 3, "hidden": 2},
    "model.edge_trainable_parameters": {"data2hidden": 0, "hidden2hidden": 9, "hidden2data": 2},
    "model.bounding.datasets.data": [
        {"_target_": BOUNDING + "ReluBounding", "variables": ["tp"]},
        {"_target_": BOUNDING + "LeakyReluBounding", "variables": ["q_100"]},
        {"_target_": BOUNDING + "HardtanhBounding", "variables": ["tcc"], "min_val": -0.5, "max_val": 0.75},
        {
            "_target_": BOUNDING + "LeakyFractionBounding",
            "variables": ["cp"],
            "min_val": 0,
            "max_val": 1,
            "total_var": "tp",
        },
    ],
    "training.scalers.datasets.data.node_weights.weight_frac_of_total": 0.4,
    "training.scalers.datasets.data.pressure_level._target_": (
        "anemoi.training.losses.scalers.LinearVariableLevelScaler"
    ),
    "training.max_steps": 1,
}

FORCINGS = [
    "insolation",
    *(f"{f}_{x}" for f in ("cos", "sin") for x in ("julian_day", "local_time", "latitude", "longitude")),
]
PROCESSING = "anemoi.models.preprocessing."
AIFS = {
    "task.rollout": {"start": 2, "epoch_increment": 0, "maximum": 2},
    "graph.nodes.hidden.node_builder.grid": "o16",
    "graph.edges.0.edge_builders.0.cutoff_factor": 1.2,
    "model.num_channels": 16,
    "model.latent_aggregator": {"_target_": "anemoi.models.layers.aggregator.SumAggregator"},
    "model.decoders.0.mapper.num_channels": 16,
    "model.compile": [],
    "model.processor.num_layers": 2,
    "model.processor.num_chunks": 1,
    "model.processor.num_heads": 2,
    "model.processor.window_size": 37,
    "model.processor.attention_implementation": "scaled_dot_product_attention",
    "model.processor.qk_norm": True,
    "model.encoders.0.mapper.num_heads": 4,
    "model.encoders.0.mapper.qk_norm": True,
    "model.decoders.0.mapper.num_heads": 2,
    "model.decoders.0.mapper.qk_norm": True,
    "model.node_trainable_parameters": {"data": 2, "hidden": 2},
    "model.edge_trainable_parameters": {"data2hidden": 1, "hidden2hidden": 0, "hidden2data": 1},
    "model.bounding.datasets.data": [
        {
            "_target_": BOUNDING + "LeakyHardtanhBounding",
            "variables": ["tcc"],
            "min_val": -0.5,
            "max_val": 0.75,
        },
        {
            "_target_": BOUNDING + "NormalizedReluBounding",
            "variables": ["sst"],
            "min_val": [9.5],
            "normalizer": ["mean-std"],
        },
        {
            "_target_": BOUNDING + "FractionBounding",
            "variables": ["cp"],
            "min_val": 0,
            "max_val": 1,
            "total_var": "tp",
        },
    ],
    "data.datasets.data.processors": {
        "imputer": {
            "_target_": PROCESSING + "imputer.InputImputer",
            "config": {"default": "none", "minimum": ["sst"]},
        },
        "normalizer": {
            "_target_": PROCESSING + "normalizer.InputNormalizer",
            "config": {"default": "mean-std", "std": ["tp", "cp"], "none": FORCINGS},
        },
        "constant": {
            "_target_": PROCESSING + "imputer.ConstantImputer",
            "config": {"default": "none", 0.25: ["swvl1"]},
        },
    },
    "training.max_steps": 1,
}


class Perturb(pl.Callback):
    """Moves every parameter off its initial value, so that zeros and ones hide no mistake."""

    def on_train_start(self, trainer, module):
        with torch.no_grad():
            for parameter in module.parameters():
                parameter += 0.1 * torch.randn_like(parameter)


def expected_numbers(trainer):
    """The two-step loss, outputs and gradients of the first five dates."""
    module = trainer.model
    fields = trainer.datamodule.ds_train.data_readers["data"].data[0:5]
    batch = module.on_after_batch_transfer({"data": torch.from_numpy(fields).permute(0, 2, 3, 1)[None]}, 0)
    module.zero_grad()
    result = module._step(batch)
    result.loss.backward()
    numbers = {f"grad/{name}": p.grad.numpy() for name, p in module.named_parameters() if p.grad is not None}
    outputs = torch.stack([step["data"][:, 0].squeeze(1) for step in result.predictions])
    return {**numbers, "loss": result.loss.detach().numpy(), "rollout_norm": outputs.detach().numpy()}


def train(name, trainer, datasets):
    target = Path(__file__).resolve().parent / "data" / name
    trainer.callbacks.append(Perturb())
    trainer.train()
    shutil.rmtree(target, ignore_errors=True)
    for dataset in datasets:
        shutil.copytree(dataset, target / dataset)
    shutil.copy(next(Path("anemoi").rglob("last.ckpt")), target)
    np.savez_compressed(target / "expected.npz", **expected_numbers(trainer))
    return target


def odd():
    synthetic.write_dataset(Path("regional.zarr"), synthetic.rotated_box(-48, 177, 13, 17, 2.5), VARIABLES, 6)
    synthetic.write_dataset(Path("global.zarr"), synthetic.octahedral(8), VARIABLES, 6)
    train("odd", peer.trainer(SETTINGS, ["lsm", "insolation"]), ["regional.zarr", "global.zarr"])


def fuse(folder):
    """The same weights under the names of anemoi-models 0.5, which has one matrix for q, k and v."""
    checkpoint = torch.load(folder / "last.ckpt", weights_only=False)
    weights = {
        name.replace(".mlp.mlp.", ".mlp."): tensor for name, tensor in checkpoint["state_dict"].items()
    }
    for name in [name for name in weights if ".lin_q." in name]:
        parts = [weights.pop(name.replace("lin_q", f"lin_{part}")) for part in "qkv"]
        weights[name.replace("lin_q", "lin_qkv")] = torch.cat(parts)
    torch.save(
        {"state_dict": weights, "hyper_parameters": checkpoint["hyper_parameters"]}, folder / "fused.ckpt"
    )


def aifs():
    grid, names = synthetic.octahedral(8), ["2t", "sst", "swvl1", "tcc", "tp", "cp", *FORCINGS]
    synthetic.write_dataset(Path("global.zarr"), grid, names, 6)
    dataset = zarr.open_group("global.zarr")
    dataset["dates"][:] += np.timedelta64(364, "D")  # over the end of a leap year
    dataset.attrs.update(start_date=str(dataset["dates"][0]), end_date=str(dataset["dates"][-1]))
    land = np.sin(np.radians(2 * grid.longitudes + grid.latitudes)) > 0.3
    data = dataset["data"][:]
    data[:, 1, 0, land] = data[:, 2, 0, ~land] = np.nan
    for d, date in enumerate(dataset["dates"][:].tolist()):
        for name in FORCINGS:
            (field,) = from_source(
                "forcings", latitudes=grid.latitudes, longitudes=grid.longitudes, date=date, param=name
            )
            data[d, names.index(name), 0] = field.to_numpy()
    dataset["data"][:] = data
    from_reduced_gaussian.grids = peer.octahedral
    choices = ["model=transformer", "graph=encoder_decoder_only"]
    fuse(train("aifs", peer.trainer(AIFS, FORCINGS, choices), ["global.zarr"]))


def ens():
    data = Path(__file__).resolve().parent / "data"
    shutil.copytree(data / "odd" / "global.zarr", "global.zarr")
    sizes = len(zarr.open_group("global.zarr")["latitudes"]), 88
    for name, shape in [("down", sizes[::-1]), ("up", sizes)]:
        matrix = scipy.sparse.random(*shape, density=0.05, format="csr", rng=1)
        scipy.sparse.save_npz(f"{name}.npz", matrix / (0.025 * shape[1]))
    from_reduced_gaussian.grids = peer.octahedral
    settings = {
        key: value for key, value in AIFS.items() if "bounding" not in key and "processors" not in key
    }
    settings |= {
        "config_validation": False,
        "graph.nodes.hidden.node_builder.grid": "o4",
        "model.processor.window_size": 20,
        "model.noise_injector.noise_channels_dim": 3,
        "model.noise_injector.noise_mlp_hidden_dim": 5,
        "model.noise_injector.noise_std": 2,
        "model.residual.datasets.data": {
            "_target_": "anemoi.models.layers.residual.TruncatedConnection",
            "truncation_config": {
                "truncation_up_file_path": "up.npz",
                "truncation_down_file_path": "down.npz",
            },
        },
        "training.ensemble_size_per_device": 2,
        "system.hardware.num_gpus_per_ensemble": 1,
    }
    choices = ["model=transformer_ens", "graph=encoder_decoder_only", "training=ensemble"]
    trainer = peer.trainer(settings, ["lsm", "insolation"], choices)
    trainer.callbacks.append(Perturb())
    trainer.train()
    draws, randn = [], torch.randn
    with mock.patch("torch.randn", lambda **options: draws.append(randn(**options)) or draws[-1]):
        numbers = expected_numbers(trainer)
    (data / "ens").mkdir(exist_ok=True)
    shutil.copy(next(Path("anemoi").rglob("inference-last.ckpt")), data / "ens")
    np.savez_compressed(data / "ens" / "expected.npz", **numbers, noise=2 * torch.stack(draws).numpy())


RMS_NORM = {"_target_": "torch.nn.RMSNorm"}
ENCODER, PROCESSOR, DECODER = "model.encoders.0.mapper", "model.processor", "model.decoders.0.mapper"


def layers(stage, mlp="mlp", norm=None, qk_norm=None, activation="GELU"):
    kernels = {"Activation": {"_target_": f"torch.nn.{activation}"}}
    if norm:
        kernels["LayerNorm"] = norm
    if qk_norm:
        kernels |= {"QueryNorm": qk_norm, "KeyNorm": qk_norm}
    return {
        f"{stage}.mlp_implementation": mlp,
        f"{stage}.mlp_hidden_ratio": 1.5,
        f"{stage}.num_heads": 2,
        f"{stage}.qk_norm": bool(qk_norm),
        f"{stage}.layer_kernels": kernels,
    }


def train_on_globe(name, settings, choices):
    """Returns the trainer and the fixture's folder."""
    data = Path(__file__).resolve().parent / "data"
    shutil.copytree(data / "odd" / "global.zarr", "global.zarr")
    shape = {key: value for key, value in AIFS.items() if "bounding" not in key and "processors" not in key}
    shape = {key: value for key, value in shape.items() if not key.startswith("graph.")}
    if "model=transformer" not in choices:
        shape = {key: value for key, value in shape.items() if "window" not in key and "attention" not in key}
    trainer = peer.trainer(shape | settings, ["lsm", "insolation"], choices)
    trainer.callbacks.append(Perturb())
    trainer.train()

    (data / name).mkdir(exist_ok=True)
    shutil.copy(next(Path("anemoi").rglob("inference-last.ckpt")), data / name)
    np.savez_compressed(data / name / "expected.npz", **expected_numbers(trainer))
    return trainer, data / name


def gated():
    settings = {
        "graph.nodes.hidden.node_builder.resolution": 1,
        "model.processor.graph_attention_backend": "pyg",
        **layers(ENCODER, "reglu", norm={**RMS_NORM, "eps": 0.05}, qk_norm=RMS_NORM),
        **layers(PROCESSOR, "swiglu", norm=RMS_NORM, qk_norm={**RMS_NORM, "eps": 0.1}),
        **layers(DECODER, "glu", norm=RMS_NORM),
        "training.training_loss.datasets.data._target_": "anemoi.training.losses.HuberLoss",
        "training.training_loss.datasets.data.delta": 0.7,
    }
    trainer, folder = train_on_globe("gated", settings, ["model=graphtransformer", "graph=multi_scale"])
    trainer.model.loss["data"].loss.__class__ = RMSELoss
    numbers = expected_numbers(trainer)
    np.savez_compressed(folder / "rmse.npz", **numbers)


def silu():
    from_reduced_gaussian.grids = peer.octahedral
    settings = {
        "config_validation": False,
        "graph.nodes.hidden.node_builder.grid": "o4",
        "graph.edges.0.edge_builders.0.cutoff_factor": 1.2,
        "model.processor.window_size": 20,
        **layers(ENCODER, "geglu"),
        **layers(PROCESSOR, activation="SiLU", norm=RMS_NORM, qk_norm=RMS_NORM),
        **layers(DECODER, activation="SiLU"),
        "training.training_loss.datasets.data._target_": "anemoi.training.losses.MAELoss",
    }
    train_on_globe("silu", settings, ["model=transformer", "graph=encoder_decoder_only"])


def deflate(archive, target):
    """A copy with compressed entries, since the pickle of a GNN's many modules is large."""
    with zipfile.ZipFile(archive) as given, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as packed:
        for name in given.namelist():
            packed.writestr(name, given.read(name))


def small_gnn(name, settings):
    data = Path(__file__).resolve().parent / "data"
    shutil.copytree(data / "odd" / "global.zarr", "global.zarr")
    kept = ("task.", "model.compile", "model.node_trainable", "training.max_steps")
    shape = {key: value for key, value in AIFS.items() if key.startswith(kept)}
    shape |= {
        "config_validation": False,
        "graph.nodes.hidden.node_builder.resolution": 1,
        "model.edge_trainable_parameters": {"data2hidden": 1, "hidden2hidden": 2, "hidden2data": 0},
        f"{PROCESSOR}.num_chunks": 1,
    }
    trainer = peer.trainer(shape | settings, ["lsm", "insolation"], ["model=gnn", "graph=multi_scale"])
    trainer.callbacks.append(Perturb())
    trainer.train()

    (data / name).mkdir(exist_ok=True)
    deflate(next(Path("anemoi").rglob("inference-last.ckpt")), data / name / "inference-last.ckpt")
    np.savez_compressed(data / name / "expected.npz", **expected_numbers(trainer))


def gnn():
    settings = {
        "model.num_channels": 16,
        f"{PROCESSOR}.num_layers": 3,
        f"{ENCODER}.mlp_implementation": "swiglu",
        f"{ENCODER}.mlp_hidden_ratio": 0.3,
        f"{DECODER}.mlp_hidden_ratio": 0.5,
        f"{DECODER}.mlp_extra_layers": 1,
        f"{DECODER}.layer_kernels": {"LayerNorm": RMS_NORM, "Activation": {"_target_": "torch.nn.SiLU"}},
    }
    small_gnn("gnn", settings)


def mixed():
    settings = {
        "model.num_channels": 6,
        f"{PROCESSOR}._target_": "anemoi.models.layers.processor.GraphTransformerProcessor",
        f"{PROCESSOR}.num_layers": 2,
        f"{PROCESSOR}.num_heads": 2,
        f"{PROCESSOR}.edge_pre_mlp": True,
        f"{PROCESSOR}.graph_attention_backend": "pyg",
    }
    small_gnn("mixed", settings)


def main():
    # The provenance record lists the paths of the machine that wrote the file.
    anemoi.training.train.train.gather_provenance_info = dict
    for make in (odd, aifs, ens, gated, silu, gnn, mixed):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            if len(sys.argv) == 1 or make.__name__ in sys.argv:
                make()


if __name__ == "__main__":
    main()

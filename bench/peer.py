"""Runs Anemoi's own trainer on its stock configurations, in fp32 on the CPU."""

import os
from typing import Any

import synthetic
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

# What any run must set, and what a run without a GPU, plots or a server must.
REQUIRED: dict[str, Any] = {
    "system.input.graph": "graph.pt",
    "system.output.root": "anemoi",
    "system.hardware.accelerator": "cpu",
    "training.precision": "32",
    "training.num_sanity_val_steps": 0,
    "training.metrics.datasets.data": [],
    "model.encoders.0.mapper.graph_attention_backend": "pyg",
    "model.decoders.0.mapper.graph_attention_backend": "pyg",
    "dataloader.num_workers": {"training": 1, "validation": 1, "test": 1},
    "dataloader.batch_size": {"training": 1, "validation": 1, "test": 1},
    "dataloader.pin_memory": False,
    "dataloader.validation.datasets.data.start": None,
    "dataloader.validation.datasets.data.end": None,
    "dataloader.limit_batches.validation": 0,
    "diagnostics.plot.callbacks": [],
    "diagnostics.log.mlflow.enabled": False,
    "diagnostics.log.mlflow.tracking_uri": None,
    "diagnostics.enable_progress_bar": False,
}
CUTOUT: dict[str, Any] = {
    "system.input.dataset": "regional.zarr",
    "system.input.forcing_dataset": "global.zarr",
    "model.processor.graph_attention_backend": "pyg",
    "dataloader.dataset.cutout.0.thinning": 1,
}
STRETCHED = {**CUTOUT, "training.scalers.datasets.data.node_weights.weight_frac_of_total": 0.25}
GLOBAL: dict[str, Any] = {
    "system.input.dataset": "global.zarr",
    "dataloader.training.datasets.data.end": 2099,
}


def octahedral(name: str) -> dict[str, Any]:
    """Stands in for the function by which anemoi-graphs downloads a grid such as "o48"."""
    grid = synthetic.octahedral(int(name[1:]))
    return {"latitudes": grid.latitudes, "longitudes": grid.longitudes}


def ensemble(members: int) -> dict[str, Any]:
    """What turns the stretched model into an ensemble: the parts of the stock ensemble that differ."""
    with initialize_config_module("anemoi.training.config", version_base=None):
        stock: Any = OmegaConf.to_container(compose("ensemble_crps", ["model=graphtransformer_ens"]))
    model, training = stock["model"], stock["training"]
    return {
        **{f"model.{key}": model[key] for key in ("model", "noise_injector", "condition_on_residual")},
        "model.processor.layer_kernels": model["processor"]["layer_kernels"],
        **{
            f"training.{key}": training[key]
            for key in ("method", "strategy", "training_loss", "validation_metrics")
        },
        "training.ensemble_size_per_device": members,
        "system.hardware.num_gpus_per_ensemble": 1,
    }


def gnn() -> dict[str, Any]:
    """What turns a model into a GNN: the three stages of Anemoi's default preset."""
    with initialize_config_module("anemoi.training.config", version_base=None):
        stock: Any = OmegaConf.to_container(compose("config", ["model=gnn"]))
    keys = ("layer_kernels", "encoders", "processor", "decoders")
    return {f"model.{key}": stock["model"][key] for key in keys}


def configure(
    settings: dict[str, Any], forcings: list[str], choices: list[str] | None = None, limited: bool = False
) -> Any:
    """For regional.zarr and global.zarr in the working directory; with `choices`, for the second alone."""
    os.environ["ANEMOI_BASE_SEED"] = "1234"
    with initialize_config_module("anemoi.training.config", version_base=None):
        config = compose("config", choices) if choices else compose("lam" if limited else "stretched")
    data = GLOBAL if choices else CUTOUT if limited else STRETCHED
    variables = {
        "data.datasets.data.forcing": forcings,
        "data.datasets.data.processors.normalizer.config": {"default": "mean-std", "std": ["tp", "cp"]},
    }
    for key, value in {**REQUIRED, **data, **variables, **settings}.items():
        OmegaConf.update(config, key, value, merge=False, force_add=True)
    return config


def trainer(
    settings: dict[str, Any], forcings: list[str], choices: list[str] | None = None, limited: bool = False
) -> Any:
    """A trainer with that config."""
    from anemoi.training.train.train import AnemoiTrainer

    return AnemoiTrainer(configure(settings, forcings, choices, limited))

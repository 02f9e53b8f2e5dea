"""Makes the config of any Anemoi release small, and fit for one step on a CPU without a network."""

import copy
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import zarr
from anemoi.utils.dates import frequency_to_timedelta
from hydra import compose, initialize_config_dir, initialize_config_module
from omegaconf import DictConfig, ListConfig, OmegaConf
from releases import Case

ONE_EACH = {"training": 1, "validation": 1, "test": 1}
# Each is set only where the config has the key, which depends on the release.
LOCAL: dict[str, Any] = {
    **{f"{group}.accelerator": "cpu" for group in ("hardware", "system.hardware")},
    **{
        f"{group}.num_{what}": 1
        for group in ("hardware", "system.hardware")
        for what in ("nodes", "gpus_per_node", "gpus_per_model", "gpus_per_ensemble")
    },
    "hardware.paths.data": ".",
    "hardware.paths.truncation": ".",
    "hardware.paths.output": "out/",
    "hardware.paths.graph": "out/",
    "hardware.files.graph": "graph.pt",
    "hardware.files.warm_start": None,
    **{
        f"{group}.truncation{end}": None
        for group in ("hardware.files", "system.input")
        for end in ("", "_inv")
    },
    "system.output.root": "out",
    "system.input.graph": "out/graph.pt",
    "system.input.warm_start": None,
    "dataloader.num_workers": ONE_EACH,
    "dataloader.batch_size": ONE_EACH,
    "dataloader.pin_memory": False,
    "dataloader.read_group_size": 1,
    "dataloader.limit_batches.training": None,
    "dataloader.limit_batches.validation": 1,
    "diagnostics.plot.callbacks": [],
    "diagnostics.callbacks": [],
    "diagnostics.log.mlflow.enabled": False,
    "diagnostics.log.mlflow.tracking_uri": None,
    "diagnostics.log.wandb.enabled": False,
    "diagnostics.log.wandb.entity": None,
    "diagnostics.enable_progress_bar": False,
    "diagnostics.print_memory_summary": False,
    "diagnostics.enable_checkpointing": True,
    "data.resolution": "synthetic",
    "graph.overwrite": True,
    "model.compile": [],
    "training.precision": "32",
    "training.num_sanity_val_steps": 0,
    "training.accum_grad_batches": 1,
    "training.max_steps": 1,
    "training.run_id": None,
    "training.fork_run_id": None,
    "training.load_weights_only": False,
    "training.transfer_learning": False,
}
# The largest value of each key, wherever it stands in its group.
LARGEST = {
    "model": {
        "num_channels": 16,
        "num_heads": 2,
        "num_layers": 2,
        "num_chunks": 1,
        "window_size": 20,
        "noise_mlp_hidden_dim": 8,
        "trainable_size": 2,
        **dict.fromkeys(("data", "hidden", "data2hidden", "hidden2data", "hidden2hidden"), 2),
    },
    "graph": {"resolution": 2, "global_resolution": 1, "lam_resolution": 3},
    "training": {"ensemble_size_per_device": 2},
}
MOVED = {
    **{f"data.{key}": f"data.datasets.data.{key}" for key in ("forcing", "diagnostic", "processors")},
    **{
        key: f"{key}.datasets.data"
        for key in ("training.training_loss", "training.scalers", "model.bounding", "model.residual")
    },
    "model.encoder": "model.encoders.0.mapper",
    "model.decoder": "model.decoders.0.mapper",
    "model.trainable_parameters.data": "model.node_trainable_parameters.data",
    "model.trainable_parameters.data2hidden": "model.edge_trainable_parameters.data2hidden",
    "training.multistep_input": "task.multistep_input",
}
ON_CPU = {"attention_implementation": "scaled_dot_product_attention", "graph_attention_backend": "pyg"}


def leaves(node: Any) -> Iterator[tuple[Any, Any, Any]]:
    """(parent, key, value) of all that is no container, with interpolations left as they are."""
    for key in list(node.keys()) if isinstance(node, DictConfig) else range(len(node)):
        child = node._get_node(key)
        if isinstance(child, DictConfig | ListConfig) and not isinstance(child._value(), str | None):
            yield from leaves(child)
        else:
            yield node, key, child._value()


def has(config: Any, key: str) -> bool:
    node = config
    for part in key.split("."):
        if not isinstance(node, DictConfig) or part not in node.keys():  # noqa: SIM118 (`in` hides ???)
            return False
        node = node._get_node(part)
    return True


def put(config: Any, key: str, value: Any) -> None:
    OmegaConf.update(config, key, value, merge=False, force_add=True)


def replace(config: Any, settings: dict[str, Any]) -> None:
    for key, value in settings.items():
        if has(config, key):
            put(config, key, value)


def respell(config: Any, key: str) -> str:
    """A key as anemoi-training 0.8 spells it, or the config's own release, in the config's spelling."""
    for old, new in MOVED.items():
        if f"{key}.".startswith(f"{old}.") and has(config, new) and not key.startswith(new):
            return new + key.removeprefix(old)
    return key


def move_layer_kernels(model: Any) -> None:
    """From the presets for anemoi-models 0.6 to the layout of 0.7, for which none were released."""
    activation = {"Activation": {"_target_": f"torch.nn.{model.pop('activation')}"}}
    kernels = model.pop("layer_kernels")
    for stage in ("encoder", "processor", "decoder", "noise_injector"):
        if stage in model:
            model[stage]._content.pop("activation", None)
            model[stage].layer_kernels = {**kernels.get(stage, {}), **activation}


def load(case: Case) -> Any:
    path = Path(case.config)
    if path.suffix != ".yaml":
        with initialize_config_module("anemoi.training.config", version_base=None):
            return compose(case.config, case.choices)
    with initialize_config_dir(str(path.parent), version_base=None):
        return compose(path.name, [*case.choices, "hydra.searchpath=[pkg://anemoi.training.config]"])


def shrink_sizes(config: Any) -> None:
    for group, largest in LARGEST.items():
        for parent, key, value in leaves(config[group]):
            if key in largest and type(value) is int:
                is_region = key == "resolution" and "LimitedArea" in str(parent.get("_target_"))
                parent[key] = min(value, 4 if is_region else largest[key])
            elif key in ON_CPU:
                parent[key] = ON_CPU[key]
            elif key == "grid" and group == "graph":
                parent[key] = "o4"
            elif key == "margin_radius_km":
                parent[key] = 300


def place_preset(config: Any, case: Case) -> None:
    """Gives a preset the case's datasets, and drops the variables that they lack from its lists."""
    is_cutout = has(config, "dataloader.dataset.cutout")
    for group in ("hardware.files", "system.input"):
        if has(config, group):
            put(config, f"{group}.dataset", case.region if is_cutout else case.globe)
            replace(config, {f"{group}.forcing_dataset": case.globe})
    if is_cutout:
        put(config, "dataloader.dataset.cutout.0.dataset", case.region)
        put(config, "dataloader.dataset.cutout.1.dataset", case.globe)
    elif has(config, "hardware"):
        put(config, "dataloader.dataset", case.globe)

    if has(config, "model.encoders") and not has(config, "model.latent_aggregator"):
        # The transformer's preset lacks these in anemoi-training 0.17.
        put(config, "model.latent_aggregator._target_", "anemoi.models.layers.aggregator.SumAggregator")
        put(config, "model.decoders.0.mapper.num_channels", "${model.num_channels}")

    for parent, key, value in leaves(config):
        if key in ("thinning", "weight_frac_of_total") and value == "???":
            parent[key] = 1 if key == "thinning" else 0.25
        elif key == "max_distance_km":
            parent[key] = 2000

    present = set(zarr.open_group(case.globe, mode="r").attrs["variables"])
    for group in (config.data, config.training.get("metrics")):
        lists = {id(parent): parent for parent, _, _ in leaves(group or []) if isinstance(parent, ListConfig)}
        for names in lists.values():
            names[:] = [name for name in names if name in present]


def choose_dates(config: Any, case: Case) -> list[str]:
    """Limits training to the first sample. Returns its first date, its last input's and its last date."""
    if has(config, "task.input_timestep"):  # a temporal downscaler, whose outputs lie between two inputs
        inputs, step = 1, config.task.input_timestep
    elif has(config, "task"):
        inputs, step = config.task.multistep_input, config.task.timestep
    else:
        inputs, step = config.training.multistep_input, config.data.timestep
    interval: timedelta = frequency_to_timedelta(step)
    first, *_, last = zarr.open_group(case.globe, mode="r")["dates"][:].tolist()
    dates = [(first + count * interval).isoformat() for count in (0, inputs - 1, inputs - 1 + case.rollout)]

    for name in ("validation", "test"):
        put(config, f"dataloader.{name}", copy.deepcopy(config.dataloader.training))
    periods = {
        "training": (None, dates[2]),
        "validation": (dates[1], last.isoformat()),
        "test": (dates[1], last.isoformat()),
    }
    for name, (start, end) in periods.items():
        for key in (f"dataloader.{name}", f"dataloader.{name}.datasets.data"):
            replace(config, {f"{key}.start": start, f"{key}.end": end})
    return dates


def configure(case: Case) -> tuple[Any, list[str]]:
    """The config, and the dates of its one sample."""
    config = load(case)
    OmegaConf.set_struct(config, False)
    replace(config, LOCAL)
    for group in ("training.rollout", "task.rollout"):
        replace(config, {f"{group}.{key}": case.rollout for key in ("start", "max", "maximum")})
    if has(config, "datamodule") or has(config, "system"):  # trainers of that age need the key
        config.setdefault("config_validation", True)
    shrink_sizes(config)
    if not case.config.endswith(".yaml"):
        place_preset(config, case)
    for key, value in case.settings.items():
        put(config, respell(config, key), value)
    if case.release.split(",")[0] == "0.7":
        move_layer_kernels(config.model)
    return config, choose_dates(config, case)

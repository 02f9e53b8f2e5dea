"""Anemoi's presets in many releases, with mixed options: the second table of `make bench-models`."""

import random
from dataclasses import dataclass
from typing import Any

from releases import Case

BOUNDS, PROCESSING = "anemoi.models.layers.bounding.", "anemoi.models.preprocessing."
LOSSES = "anemoi.training.losses."
# The tests have cases of the other releases.
RELEASES = ("0.4", "0.6", "0.7", "0.10", "0.13", "0.14", "0.16", "0.17", "0.18")
PRESETS = {
    "graph transformer": ("config", ["model=graphtransformer", "graph=multi_scale"]),
    "transformer": ("config", ["model=transformer", "graph=encoder_decoder_only"]),
    "GNN": ("config", ["model=gnn", "graph=multi_scale"]),
    "ensemble": ("ensemble_crps", []),
    "limited area": ("lam", []),
    "stretched": ("stretched", []),
}
ATTENDING = ("graph transformer", "transformer", "ensemble", "limited area", "stretched")
DETERMINISTIC = ("graph transformer", "transformer", "GNN", "limited area", "stretched")
OPTIONS_EACH = 4


@dataclass
class Option:
    """Keys are spelled as in anemoi-training 0.8. Releases count by the minor number of anemoi-models."""

    settings: dict[str, Any]
    first: int = 4
    last: int = 99
    presets: tuple[str, ...] = tuple(PRESETS)


def normalizer(**config: Any) -> dict[str, Any]:
    return {
        "_target_": PROCESSING + "normalizer.InputNormalizer",
        "config": {"default": "mean-std", **config},
    }


def bound(kind: str, variable: str, **options: Any) -> dict[str, Any]:
    return {"_target_": f"{BOUNDS}{kind}Bounding", "variables": [variable], **options}


OPTIONS = {
    "three inputs": Option({"training.multistep_input": 3}),
    "two chunks": Option({"model.processor.num_layers": 4, "model.processor.num_chunks": 2}),
    "no learned tensors": Option(
        {"model.trainable_parameters.data": 0, "model.trainable_parameters.data2hidden": 0}
    ),
    "bounds": Option(
        {
            "model.bounding": [
                bound("Relu", "tp"),
                bound("Fraction", "cp", min_val=0, max_val=1, total_var="tp"),
                bound("Hardtanh", "10u", min_val=-0.5, max_val=0.75),
                bound("NormalizedRelu", "2t", min_val=[9.5], normalizer=["mean-std"]),
            ]
        }
    ),
    "imputer and remap": Option(
        {
            "data.processors": {
                "imputer": {
                    "_target_": PROCESSING + "imputer.InputImputer",
                    "config": {"default": "none", "mean": ["2t"]},
                },
                "normalizer": normalizer(remap={"cp": "tp"}, std=["tp", "cp"], **{"min-max": ["q_100"]}),
            }
        }
    ),
    "query and key norms": Option({"model.processor.qk_norm": True}, first=5, presets=ATTENDING),
    "narrow MLPs": Option(
        {"model.encoder.mlp_hidden_ratio": 1, "model.processor.mlp_hidden_ratio": 2}, presets=ATTENDING
    ),
    "deeper MLPs": Option(
        {"model.processor.mlp_extra_layers": 1, "model.decoder.mlp_extra_layers": 2}, presets=("GNN",)
    ),
    "SiLU throughout": Option({"model.activation": "SiLU"}, last=7),
    "SiLU": Option({"model.layer_kernels.Activation._target_": "torch.nn.SiLU"}, first=8),
    "Huber": Option({"training.training_loss._target_": LOSSES + "HuberLoss"}, 8, presets=DETERMINISTIC),
    "tendencies": Option({"training.training_loss.scalers": ["stdev_tendency", "node_weights"]}, first=8),
    "edge MLP": Option({"model.encoder.edge_pre_mlp": True}, first=11, presets=ATTENDING),
    "SwiGLU": Option({"model.processor.mlp_implementation": "swiglu"}, first=16),
    "no latent skip": Option({"model.model.latent_skip": False}, first=16),
}


def repairs(minor: int, preset: str, settings: dict[str, Any]) -> dict[str, Any]:
    """What a release needs beside the settings, to run at all."""
    more: dict[str, Any] = {}
    if minor < 8 and "data.processors" in settings:
        more["data.processors.imputer._convert_"] = "all"
    if minor == 4 and preset == "transformer":  # whose preset reads the grid from a site's file
        builder = {"_target_": "anemoi.graphs.nodes.ReducedGaussianGridNodes", "grid": "o4"}
        more["graph.nodes.hidden.node_builder"] = builder
    if minor in (6, 7) and preset not in ("transformer", "ensemble"):  # whose presets are those of 0.5
        levels = {"limited area": 4, "stretched": 3}.get(preset, 2)
        more["graph.edges.1.edge_builders.0.scale_resolutions"] = levels
    if minor == 13 and "model.trainable_parameters.data" in settings:  # which mixes up the two sizes
        more["model.trainable_parameters.hidden"] = 0
    return more


def mixed(release: str, preset: str) -> tuple[Case, str]:
    """The preset with options that the two names decide, and the list of these."""
    minor = int(release.split(".")[1])
    usable = [name for name, o in OPTIONS.items() if o.first <= minor <= o.last and preset in o.presets]
    chosen = random.Random(f"{release} {preset}").sample(usable, OPTIONS_EACH)
    settings = {key: value for name in chosen for key, value in OPTIONS[name].settings.items()}

    if preset == "ensemble" and minor >= 11:  # whose loss stands in a wrapper
        settings = {
            key.replace("loss.scalers", "loss.per_scale_loss.scalers"): v for key, v in settings.items()
        }
    settings |= repairs(minor, preset, settings)

    config, choices = PRESETS[preset]
    if preset == "ensemble" and minor < 8:
        config = "debug_ens"
    # In a rollout, anemoi-training 0.3 takes each step's boundary from the sample's last date.
    rollout = 1 if (minor, preset) == (4, "limited area") else 2
    return Case(release, config, choices, settings, rollout=rollout), ", ".join(chosen)


def cases() -> dict[str, tuple[Case, str]]:
    """By release and preset. anemoi-models 0.4 has no ensembles."""
    pairs = [(release, preset) for release in RELEASES for preset in PRESETS]
    return {f"{r} {p}": mixed(r, p) for r, p in pairs if (r, p) != ("0.4", "ensemble")}

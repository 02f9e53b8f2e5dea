"""Makes cases with the trainer of whichever Anemoi release it imports. releases.py calls it.

The trainer takes one step on one sample from random weights, and the weights from before that step are saved.
Ensembles get the noise that tlkit draws, so that their numbers compare directly. expected.npz holds:

    start, forecast [point, variable]   the physical one-step forecast of the inference checkpoint
    latitudes, longitudes, variables, stdev, and cutout_mask for a limited area
    loss, loss_dates                    the sample's loss, and its first and last date
    grad/NAME                           if asked for, the unclipped gradients of that loss

DestinE's fork writes expected-DOMAIN.npz for each of its domains.
"""

import copy
import json
import logging
import math
import os
import shutil
import sys
import traceback
import warnings
from contextlib import chdir
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pydantic
import pytorch_lightning as pl
import releases
import shrink
import stand_ins
import synthetic
import torch
from anemoi.training.train import train
from noise import same_noise
from omegaconf import OmegaConf

VARIABLES = ["10u", "10v", "2t", "cos_latitude", "cp", "lsm", "msl", "q_100", "t_850", "tp", "z", "z_500"]


def only(value: Any) -> Any:
    """From anemoi-models 0.12, most things are kept by the name of their dataset."""
    return value["data"] if isinstance(value, dict) and "data" in value else value


@dataclass
class Step:
    sample: torch.Tensor  # [batch, time, point, variable], physical
    domain: str | None  # only DestinE's fork has domains, and takes a step on each
    loss: float = math.nan
    gradients: dict[str, Any] = field(default_factory=dict)


class Observer(pl.Callback):  # type: ignore[misc]
    """Draws the weights, records each step, and undoes it."""

    def __init__(self, start: datetime, rollout: int, members: int) -> None:
        self.noise = same_noise(start, 1, rollout, members)
        self.steps: list[Step] = []

    def on_train_start(self, trainer: Any, module: Any) -> None:
        # Zeros and ones would hide mistakes, and so would a layer that starts as the identity.
        with torch.no_grad():
            for parameter in module.parameters():
                parameter += 0.1 * torch.randn_like(parameter)
        self.weights = [parameter.detach().clone() for parameter in module.parameters()]
        self.trainer = trainer
        module.on_before_batch_transfer = self.keep_sample

    def keep_sample(self, batch: Any, _index: int) -> Any:
        if self.trainer.training:
            fields, *domains = batch if isinstance(batch, list | tuple) else [batch]
            self.steps.append(Step(only(fields)[:, :, 0].clone(), str(domains[0][0]) if domains else None))
        return batch

    def on_train_batch_start(self, *_: Any) -> None:
        self.noise.start()

    def on_after_backward(self, _trainer: Any, module: Any) -> None:
        for name, parameter in module.named_parameters():
            if parameter.grad is not None:
                self.steps[-1].gradients[f"grad/{name}"] = parameter.grad.numpy().copy()

    def on_train_batch_end(self, _trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        self.noise.stop()
        self.steps[-1].loss = float(outputs["loss"])
        with torch.no_grad():
            for parameter, before in zip(module.parameters(), self.weights, strict=True):
                parameter.copy_(before)


def predict(model: Any, fields: torch.Tensor, start: datetime, domain: str | None) -> Any:
    """One physical step [point, variable] of an inference checkpoint from [batch, time, point, input]."""
    batch = {"data": fields} if isinstance(model.data_indices, dict) else fields
    options: dict[str, Any] = {"fcstep": 0} if hasattr(model.model, "noise_injector") else {}
    if domain:  # The fork's predict_step takes no domain, and passes this argument where the model wants it.
        options = {"model_comm_group": domain}
    with torch.no_grad(), same_noise(start, 1, 1):
        result = only(model.eval().predict_step(batch, **options))
    return result.reshape(-1, *result.shape[-2:])[0].numpy()


def places(interface: Any, domain: str | None) -> dict[str, Any]:
    if domain or not hasattr(interface, "supporting_arrays"):
        graph = interface.graph_data[domain] if domain else interface.graph_data
        latitudes, longitudes = np.degrees(graph["data"].x.numpy().astype(float)).T
        return {"latitudes": latitudes, "longitudes": longitudes}

    arrays = only(interface.supporting_arrays)
    kept = arrays.get("grid_indices", slice(None))
    numbers = {key: np.asarray(arrays[key])[kept] for key in ("latitudes", "longitudes")}
    if "output_mask" in arrays:
        numbers["cutout_mask"] = np.asarray(arrays["output_mask"]).ravel()
    return numbers


def forecast(step: Step, start: datetime) -> dict[str, Any]:
    model = torch.load("inference-last.ckpt", weights_only=False)
    indices = only(model.data_indices)
    names = {int(index): name for name, index in indices.name_to_index.items()}
    outputs = indices.data.output.full.tolist()
    outputs = [index for index in outputs if names[index] in indices.model.output.name_to_index]
    return {
        "start": start.isoformat(),
        "forecast": predict(model, step.sample[..., indices.data.input.full.long()], start, step.domain),
        "variables": [names[index] for index in outputs],
        "stdev": np.asarray(only(model.statistics)["stdev"])[outputs],
    }


def trainer_of(config: Any) -> Any:
    """Schemas refuse grids as small as ours, and some releases' schemas refuse their own presets."""
    if "runtime" in config.training:
        return train.AnemoiMultiDomainTrainer(copy.deepcopy(config))
    try:
        return train.AnemoiTrainer(copy.deepcopy(config))
    except pydantic.ValidationError as error:
        Path("unvalidated.txt").write_text(str(error))
        config.config_validation = False
        return train.AnemoiTrainer(copy.deepcopy(config))


def make(case: releases.Case) -> None:
    """In the working directory."""
    for path in map(Path, case.files):
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, path.name)
    config, (first, start, last) = shrink.configure(case)
    members = config.training.get("ensemble_size_per_device", 1)
    observer = Observer(datetime.fromisoformat(start), case.rollout, members)
    with stand_ins.patches(case.release) as patches:
        if not case.provenance:
            patches.enter_context(mock.patch.object(train, "gather_provenance_info", dict))
        trainer = trainer_of(config)
        Path("config.yaml").write_text(OmegaConf.to_yaml(config, resolve=True))
        trainer.callbacks.append(observer)
        trainer.train()
    for name in ("last.ckpt", "inference-last.ckpt"):
        shutil.copyfile(next(Path("out").rglob(name)), name)
    shutil.rmtree("out")

    for step in observer.steps:
        numbers = forecast(step, datetime.fromisoformat(start)) | places(trainer.model.model, step.domain)
        numbers |= {
            "loss": step.loss,
            "loss_dates": [first, last],
            **(step.gradients if case.gradients else {}),
        }
        np.savez_compressed(f"expected-{step.domain}.npz" if step.domain else "expected.npz", **numbers)

    settings = [f"global={case.globe}"]
    if case.region in json.dumps(OmegaConf.to_container(config.dataloader, resolve=True), default=str):
        settings.append(f"domains.region.dataset={case.region}")
    description = {
        "releases": releases.versions(case.release),
        "settings": settings,
        "rollout": case.rollout,
        "compare": ["forecast", "loss"],
        "fingerprint": releases.fingerprint(case),
    }
    Path("case.json").write_text(json.dumps(description, indent=1) + "\n")


def write_data(folder: Path) -> None:
    grids = {"global": synthetic.octahedral(8), "regional": synthetic.rotated_box(50, 3, 12, 14, 2)}
    for name, grid in grids.items():
        if not (folder / f"{name}.zarr").exists():
            synthetic.write_dataset(folder / f"{name}.zarr", grid, VARIABLES, 8)
            synthetic.describe_as_mars(folder / f"{name}.zarr")


def make_all(cases: dict[str, releases.Case], folder: Path) -> None:
    if any(case.globe == releases.Case.globe for case in cases.values()):
        write_data(folder / "data")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Lightning's tables

    for name, case in cases.items():
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
        try:
            with chdir(folder / name):
                make(case)
            print(f"made {name}", file=sys.stderr)
        except Exception as error:
            mock.patch.stopall()
            (folder / name / "error.txt").write_text(traceback.format_exc())
            print(f"{folder / name / 'error.txt'}: {error!r:.300}", file=sys.stderr)

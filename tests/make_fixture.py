"""Rewrites tests/data/odd with Anemoi from PyPI (`make fixtures`).

Everything that can differ from Anemoi's defaults does: three input times, unequal head counts and learned
sizes, a thinned region over the date line, a cut-off encoder, four kinds of bounding, unsorted variables.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bench"))
import anemoi.training.train.train
import peer
import synthetic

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
    outputs = torch.stack([step["data"][:, 0, 0] for step in result.predictions])
    return {**numbers, "loss": result.loss.detach().numpy(), "rollout_norm": outputs.detach().numpy()}


def main():
    target = Path(__file__).resolve().parent / "data" / "odd"
    # The provenance record lists the paths of the machine that wrote the file.
    anemoi.training.train.train.gather_provenance_info = dict
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        synthetic.write_dataset(
            Path("regional.zarr"), synthetic.rotated_box(-48, 177, 13, 17, 2.5), VARIABLES, 6
        )
        synthetic.write_dataset(Path("global.zarr"), synthetic.octahedral(8), VARIABLES, 6)
        trainer = peer.trainer(SETTINGS, ["lsm", "insolation"])
        trainer.callbacks.append(Perturb())
        trainer.train()
        shutil.rmtree(target, ignore_errors=True)
        for name in ("regional.zarr", "global.zarr"):
            shutil.copytree(name, target / name)
        shutil.copy(next(Path("anemoi").rglob("last.ckpt")), target)
        np.savez_compressed(target / "expected.npz", **expected_numbers(trainer))


if __name__ == "__main__":
    main()

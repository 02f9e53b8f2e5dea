"""Has Anemoi's trainer take a config of tl-export's at its fastest settings, for bench/commands.py.

It writes its checkpoints, and its first loss as the file "loss", into the working directory.
"""

import sys
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import tlkit
from anemoi.training.train.train import AnemoiTrainer
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf


class FirstLoss(pl.Callback):  # type: ignore[misc]
    def on_train_batch_end(self, _trainer: Any, _module: Any, outputs: Any, _batch: Any, index: int) -> None:
        if index == 0:
            Path("loss").write_text(str(float(outputs["loss"])))


def main(path: Path) -> None:
    with initialize_config_dir(str(path.parent), version_base=None):
        config = compose(path.name)
    settings: dict[str, Any] = {
        "system.output.root": "anemoi",
        "training.load_weights_only": True,
        "training.precision": "bf16-mixed" if tlkit.has_bf16() else "32",
        "training.num_sanity_val_steps": 0,
        "dataloader.limit_batches.validation": 0,
        "dataloader.num_workers": {"training": 1, "validation": 1, "test": 1},
        "diagnostics.enable_progress_bar": False,
        "diagnostics.checkpoint": {"every_n_train_steps": {"save_frequency": 1, "num_models_saved": 1}},
    }
    for part in ("processor", "encoders.0.mapper", "decoders.0.mapper"):
        settings |= {f"model.{part}.gradient_checkpointing": False, f"model.{part}.num_chunks": 1}
    for key, value in settings.items():
        OmegaConf.update(config, key, value, merge=False, force_add=True)

    trainer = AnemoiTrainer(config)
    trainer.callbacks.append(FirstLoss())
    trainer.train()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

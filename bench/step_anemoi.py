"""One turn of Anemoi's trainer for bench/step.py, as a process. It writes its times to times.json."""

import argparse
import functools
import json
import time
from pathlib import Path
from typing import Any

import peer
import pytorch_lightning as pl
import torch
from anemoi.graphs.nodes.builders import from_reduced_gaussian
from anemoi.models.layers.attention import SDPAAttentionWrapper
from step_cases import CASES, FORCINGS, SETTINGS, WARM_UP, Case, Settings

# Queries in one call of PyTorch's attention.
QUERY_BLOCK = 256


@functools.cache
def band(queries: int, keys: int, before: int, window: int, like: tuple[Any, Any]) -> Any:
    """The additive mask of a block of queries whose first is at the place of key number `before`."""
    dtype, device = like
    distance = (torch.arange(queries)[:, None] + before - torch.arange(keys)).abs()
    return torch.zeros(queries, keys).masked_fill(distance > window, -torch.inf).to(device, dtype)


def banded_attention(_: Any, query: Any, key: Any, value: Any, _batch: int, **options: Any) -> Any:
    """Gives each block of queries only the blocks of keys in its reach.

    Without flash-attn, Anemoi scores all pairs of nodes and then masks them, which would flatter tlkit.
    """
    window = options["window_size"]
    reach = -(-window // QUERY_BLOCK)
    queries, keys, values = (x.split(QUERY_BLOCK, dim=2) for x in (query, key, value))
    blocks = []
    for i, q in enumerate(queries):
        first = max(i - reach, 0)
        k, v = (torch.cat(x[first : i + reach + 1], dim=2) for x in (keys, values))
        mask = band(q.shape[2], k.shape[2], (i - first) * QUERY_BLOCK, window, (q.dtype, q.device))
        blocks.append(torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask))
    return torch.cat(blocks, dim=2)


def use_banded_attention() -> None:
    """Checks it against Anemoi's masked attention, and puts it in that one's place."""
    q, k, v = torch.randn(3, 1, 2, 4 * QUERY_BLOCK + 7, 8)
    window = QUERY_BLOCK + 44
    expected = SDPAAttentionWrapper()(q, k, v, 1, window_size=window)
    torch.testing.assert_close(banded_attention(None, q, k, v, 1, window_size=window), expected)
    SDPAAttentionWrapper.forward = torch.compiler.disable(banded_attention)


def model_of(case: Case) -> dict[str, Any]:
    """The keys of Anemoi's config that give the case's model and graph."""
    keys: dict[str, Any] = {"model.num_channels": case.channels, "model.processor.num_layers": case.layers}
    mesh: dict[str, Any]
    if case.window:
        mesh = {"grid": f"o{case.octahedral // 2}"}
        keys["model.processor.window_size"] = case.window
        keys["model.processor.attention_implementation"] = "scaled_dot_product_attention"
        # The transformer's preset lacks two keys that Anemoi's own schema demands.
        keys["model.latent_aggregator"] = {"_target_": "anemoi.models.layers.aggregator.SumAggregator"}
        keys["model.decoders.0.mapper.num_channels"] = case.channels
    elif case.limited:
        mesh = {"resolution": case.levels[1]}
    else:
        mesh = {"global_resolution": case.levels[0], "lam_resolution": case.levels[1]}
    keys |= {f"graph.nodes.hidden.node_builder.{key}": value for key, value in mesh.items()}
    return {**(peer.gnn() if case.gnn else {}), **keys}


def stages_of(case: Case, settings: Settings, device: str) -> dict[str, Any]:
    """The keys that the encoder, the processor and the decoder each have."""
    keys: dict[str, Any] = {}
    for stage in ("processor", "encoders.0.mapper", "decoders.0.mapper"):
        if not settings.recomputes:
            keys[f"model.{stage}.gradient_checkpointing"] = False
        if not settings.chunks:
            keys[f"model.{stage}.num_chunks"] = 1
        if not case.gnn:
            keys[f"model.{stage}.num_heads"] = case.heads
        if not case.gnn and device == "cuda" and not (case.window and stage == "processor"):
            keys[f"model.{stage}.graph_attention_backend"] = "triton"
    return keys


def speed_of(settings: Settings, device: str) -> dict[str, Any]:
    """The keys of the precision, the optimiser's kernel and compilation."""
    keys: dict[str, Any] = {"system.hardware.accelerator": device}
    if settings.bf16 or device == "cuda":
        keys["training.precision"] = "bf16-mixed"
    if settings.fused_optimiser:
        # In mixed precision, Lightning refuses to clip the gradients of a fused optimiser.
        keys |= {"training.optimization.optimizer.fused": True, "training.gradient_clip.val": 0}
    if settings.compiles_blocks:
        kinds = ["GraphTransformerMapper", "GraphTransformerProcessor", "TransformerProcessor"]
        kinds += ["GraphConvMapper", "GraphConvProcessor"]
        keys["model.compile"] = [
            {"module": f"anemoi.models.layers.block.{kind}Block", "options": {"dynamic": False}}
            for kind in kinds
        ]
    return keys


class Timer(pl.Callback):  # type: ignore[misc]
    """Notes the end of each step of training, and then of as many passes of the network alone, forward."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.ends: dict[str, list[float]] = {"training": [], "forecast": []}
        self.inputs: Any = None

    def note(self, what: str) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()
        self.ends[what].append(time.perf_counter())

    def on_train_batch_start(self, _: Any, task: Any, *__: Any) -> None:
        def keep_inputs(_: Any, *inputs: Any) -> None:
            self.inputs = inputs

        self.hook = task.model.register_forward_pre_hook(keep_inputs, with_kwargs=True)

    def on_train_batch_end(self, *_: Any) -> None:
        self.note("training")
        self.hook.remove()

    def on_train_end(self, trainer: Any, task: Any) -> None:
        positional, named = self.inputs
        for _ in self.ends["training"]:
            with torch.no_grad(), trainer.precision_plugin.forward_context():
                task.model(*positional, **named)
            self.note("forecast")


def train(case: Case, settings: Settings, steps: int, device: str) -> None:
    """In the working directory, which has the datasets."""
    keys = {
        **model_of(case),
        **stages_of(case, settings, device),
        **speed_of(settings, device),
        **(peer.ensemble(case.members) if case.members > 1 else {}),
        "graph.overwrite": False,
        "training.max_steps": steps,
        # Only the first turn has to leave a checkpoint. It is written after the last timed step.
        "diagnostics.enable_checkpointing": not any(Path().glob("anemoi/**/last.ckpt")),
        "diagnostics.checkpoint": {"every_n_train_steps": {"save_frequency": steps, "num_models_saved": 1}},
    }
    choices = None
    if case.window:
        choices = ["model=transformer", "graph=encoder_decoder_only"]
        from_reduced_gaussian.grids = peer.octahedral
        use_banded_attention()

    timer = Timer(device)
    trainer = peer.trainer(keys, FORCINGS, choices, case.limited)
    trainer.callbacks.insert(0, timer)
    trainer.train()
    free, total = torch.cuda.mem_get_info() if device == "cuda" else (0, 0)
    Path("times.json").write_text(json.dumps({**timer.ends, "gpu_bytes": total - free}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=list(CASES))
    parser.add_argument("settings", choices=list(SETTINGS))
    parser.add_argument("steps", type=int, help="that are timed")
    parser.add_argument("device")
    args = parser.parse_args()
    train(CASES[args.case], SETTINGS[args.settings], args.steps + WARM_UP, args.device)

"""Trains Anemoi's own model, from a checkpoint that tl-export wrote, until the process is killed.

A step has what anemoi-training's has by default: mixed precision with TF32, recomputed blocks, the Triton
kernel, flash attention, clipping by value and AdamW. Its sample stays on the device, and there is no
Lightning, which both favour Anemoi. Times and memory go to a journal with tlkit's keys.
"""

import argparse
import itertools
import json
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fields
import numpy as np
import torch
from anemoi.models.layers.attention import FlashAttentionWrapper, MultiHeadSelfAttention, SDPAAttentionWrapper
from anemoi.models.layers.block import GraphTransformerBaseBlock
from anemoi.models.layers.normalization import ConditionalLayerNorm
from timing import PEAKS, THROUGHPUT

DATA = "data"
MOST_CHUNKS = 64


class TorchFlashAttention(torch.nn.Module):  # type: ignore[misc]
    """For a node without flash-attn: PyTorch's copy of its kernels, called as Anemoi calls its wrapper."""

    def forward(self, query: Any, key: Any, value: Any, _batch: int, *, window_size: int, **_: Any) -> Any:
        """Takes and gives [batch, head, node, channel]."""
        nodes = query.shape[2]
        by_node = [tensor.transpose(1, 2) for tensor in (query, key, value)]
        window = {"window_size_left": window_size, "window_size_right": window_size}
        # No lengths of packed sequences, no dropout, not causal, and no mask for debugging.
        results = torch.ops.aten._flash_attention_forward(
            *by_node, None, None, nodes, nodes, 0.0, False, False, **window
        )
        return results[0].transpose(1, 2)


def check_window_attention(attention: Any) -> None:
    """Raises unless its result and gradient are those of Anemoi's masked attention."""
    inputs = torch.randn(3, 2, 4, 300, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    results = []
    for candidate in (attention, SDPAAttentionWrapper()):
        out = candidate(*inputs, 2, window_size=20, softcap=0.0).float()
        (gradient,) = torch.autograd.grad(out.square().sum(), inputs)
        results.append([out, gradient.float()])
    for found, expected in zip(*results, strict=True):
        if not (found - expected).norm() < 0.03 * expected.norm():
            raise RuntimeError(f"{type(attention).__name__} differs from masked attention")


def use_gpu_kernels(model: Any) -> None:
    """tl-export chooses the attention that runs anywhere."""
    for block in list(model.modules()):
        if isinstance(block, GraphTransformerBaseBlock):
            block.graph_attention_backend = "triton"
            block.set_attention_function()
            if block.graph_attention_backend != "triton":
                raise RuntimeError("Anemoi cannot use Triton here, and its other attention is slower")

    windows = [block for block in model.modules() if isinstance(block, MultiHeadSelfAttention)]
    if not windows:
        return
    try:
        attention = FlashAttentionWrapper()
    except ImportError:
        attention = TorchFlashAttention()
    check_window_attention(attention)
    for block in windows:
        block.attention, block.softcap = attention, 0.0


def describe(model: Any) -> dict[str, Any]:
    """What the model really uses."""
    blocks = list(model.modules())
    graph = {b.graph_attention_backend for b in blocks if isinstance(b, GraphTransformerBaseBlock)}
    window = {type(b.attention).__name__ for b in blocks if isinstance(b, MultiHeadSelfAttention)}
    return {"attention": sorted(graph | window), "mapper_chunks": model.decoder["0"].num_chunks}


def crps(members: Any, target: Any, alpha: float = 0.95) -> Any:
    """The almost fair CRPS of members along dimension 2, from their pairs."""
    count = members.shape[2]
    pairs = sum((members[:, :, [i]] - members[:, :, i + 1 :]).abs().sum(2) for i in range(count - 1))
    return ((members - target).abs().mean(2) - (count - 1 + alpha) / (count**2 * (count - 1)) * pairs).mean()


class Trainer:
    """The model, one sample [batch, time, member, point, variable] and the optimiser."""

    def __init__(self, checkpoint: Path, device: str, members: int) -> None:
        self.device, self.members = device, members
        self.interface = torch.load(checkpoint, weights_only=False)
        self.model, self.indices = self.interface.model, self.interface.data_indices[DATA]
        names = sorted(self.indices.name_to_index, key=self.indices.name_to_index.get)
        places = self.interface.graph_data[DATA].x.double().numpy().T
        states = [torch.from_numpy(fields.state(names, places[0], places[1], date)) for date in range(3)]
        self.sample = torch.stack([state.to(device).T for state in states])[None, :, None]

        self.interface.to(device)
        if device == "cuda":
            use_gpu_kernels(self.model)
        self.loss: Callable[[Any, Any], Any] = torch.nn.functional.mse_loss
        if members > 1:
            self.compile_as_ensemble()
        self.optimiser = torch.optim.AdamW(self.model.parameters(), lr=1e-7, betas=(0.9, 0.95))

    def compile_as_ensemble(self) -> None:
        """Anemoi's stock ensemble compiles its conditional norms and its loss. A CPU only traces them."""
        backend = "inductor" if self.device == "cuda" else "eager"
        for block in self.model.modules():
            if isinstance(block, ConditionalLayerNorm):
                block.compile(backend=backend)
        self.loss = torch.compile(crps, backend=backend, dynamic=False)

    def autocast(self) -> Any:
        """bf16 on a GPU, as in tlkit."""
        return torch.autocast(self.device, torch.bfloat16, enabled=self.device == "cuda")

    def forecast(self) -> fields.Floats:
        """[2, compared variable, point]: the last input, and the forecast of one step."""
        inputs = self.sample[:, :2, 0][..., self.indices.data.input.full]
        with self.autocast():
            output = self.interface.predict_step({DATA: inputs})[DATA][0, 0, 0]
        last = self.sample[0, 1, 0][:, [self.indices.name_to_index[name] for name in fields.COMPARED]]
        output = output[:, [self.indices.model.output.name_to_index[name] for name in fields.COMPARED]]
        return np.array([last.T.cpu().numpy(), output.T.float().cpu().numpy()])

    def step(self) -> float:
        """Returns the loss, and so waits for the device."""
        self.optimiser.zero_grad()
        batch = self.interface.pre_processors[DATA](self.sample, in_place=False)
        inputs = batch[:, :2][..., self.indices.data.input.full].expand(-1, -1, self.members, -1, -1)
        with self.autocast():
            output = self.model({DATA: inputs}, fcstep=0)[DATA]
        loss = self.loss(output, batch[:, 2:][..., self.indices.data.output.full])
        loss.backward()
        torch.nn.utils.clip_grad_value_(self.model.parameters(), 32)
        self.optimiser.step()
        return float(loss.detach())

    def fit_memory(self) -> None:
        """Takes a step, with more chunks in the mappers until it fits, as Anemoi's users do."""
        while True:
            try:
                self.step()
                return
            except torch.OutOfMemoryError:
                if self.model.decoder["0"].num_chunks >= MOST_CHUNKS:
                    raise
            for mapper in (self.model.encoder["0"], self.model.decoder["0"]):
                mapper.num_chunks *= 2
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def memory(self) -> dict[str, float]:
        """In megabytes. What is in use on the GPU includes PyTorch's cache, as it does for tlkit."""
        used = {"host_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024}
        if self.device == "cuda":
            free, total = torch.cuda.mem_get_info()
            used |= {"gpu_bytes": total - free, "gpu_tensor_bytes": torch.cuda.max_memory_allocated()}
        return {PEAKS[name]: value / 1e6 for name, value in used.items()}


def train(trainer: Trainer, folder: Path) -> None:
    """Fails if a loss is not finite."""
    trainer.fit_memory()
    folder.mkdir()
    (folder / "setup.jsonl").write_text(json.dumps(describe(trainer.model)) + "\n")

    with (folder / "metrics.jsonl").open("w", buffering=1) as journal:
        for step in itertools.count(1):
            began = time.perf_counter()
            if not np.isfinite(trainer.step()):
                raise RuntimeError(f"the loss is not finite at step {step}")
            rate, now = 1 / (time.perf_counter() - began), time.time() * 1000
            for key, value in {**trainer.memory(), THROUGHPUT: rate}.items():
                print(json.dumps({"key": key, "step": step, "value": value, "timestamp": now}), file=journal)


def main() -> None:
    """Trains or forecasts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--members", type=int, required=True)
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("--train", type=Path, metavar="FOLDER", help="for the journal")
    job.add_argument("--forecast", type=Path, metavar="FILE.npy", help="in place of training")
    args = parser.parse_args()

    if args.device == "cuda":
        torch.set_float32_matmul_precision("high")
    trainer = Trainer(args.checkpoint, args.device, args.members)
    if args.train:
        train(trainer, args.train)
    else:
        np.save(args.forecast, trainer.forecast())


if __name__ == "__main__":
    main()

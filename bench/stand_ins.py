"""What Anemoi needs for a published config, but cannot have on a CPU without a network."""

import importlib.machinery
import sys
import types
from contextlib import ExitStack
from typing import Any
from unittest import mock

import synthetic
import torch


def flash_attn_func(query: Any, key: Any, value: Any, window_size: tuple[int, int], **_: Any) -> Any:
    """Attention within a window, on [batch, node, head, channel]."""
    places = torch.arange(query.shape[1])
    near = (places[:, None] - places).abs() <= window_size[0]
    by_head = [tensor.transpose(1, 2) for tensor in (query, key, value)]
    return torch.nn.functional.scaled_dot_product_attention(*by_head, attn_mask=near).transpose(1, 2)


def provide_flash_attention() -> None:
    """Without it anemoi-models 0.4 ignores the window. A checkpoint names the function as real ones do."""
    flash_attn_func.__module__ = "flash_attn.flash_attn_interface"
    for name in ("flash_attn", flash_attn_func.__module__):
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name]).update(
            flash_attn_func=flash_attn_func, __spec__=importlib.machinery.ModuleSpec(name, None)
        )
    attention = importlib.import_module("anemoi.models.layers.attention")
    vars(attention).update(attn_func=flash_attn_func, _FLASH_ATTENTION_AVAILABLE=True)


def call_models_by_keyword() -> None:
    """anemoi-models 0.6 and 0.7 take by keyword what the last trainer before them passes by position."""
    from anemoi.training.train import forecaster

    forecaster.GraphForecaster.forward = lambda self, x: self.model(x)
    forecaster.GraphEnsForecaster.forward = lambda self, x, fcstep: self.model(x, fcstep=fcstep)


def fft_crps(crps: Any) -> Any:
    """AFCRPSFFTLoss of MET Norway's fork, on a release's almost fair CRPS.

    It is the mean CRPS of the Fourier coefficients of the region, with zero for waves under two cells long.
    """

    class AFCRPSFFTLoss(crps):  # type: ignore[misc]
        def __init__(self, xdim: int, ydim: int, **options: Any) -> None:
            super().__init__(**options)
            self.shape = (ydim, xdim)

        def spectrum(self, fields: Any) -> Any:
            """From [..., point, variable] to [..., variable, coefficient]."""
            region = fields[..., : self.shape[0] * self.shape[1], :].transpose(-1, -2)
            return torch.fft.fft2(region.unflatten(-1, self.shape)).flatten(-2)

        def forward(self, members: Any, target: Any, *_: Any, **__: Any) -> Any:
            rows, columns = (torch.fft.fftfreq(size) for size in self.shape)
            resolved = ((rows[:, None] ** 2 + columns**2).sqrt() < 0.5).flatten()
            scores = self._kernel_crps(
                self.spectrum(members).movedim(1, -1), self.spectrum(target), self.alpha
            )
            return self.scale((scores * resolved).transpose(-1, -2)[:, None]).mean()

    return AFCRPSFFTLoss


def octahedral(name: str) -> dict[str, Any]:
    """Anemoi would download the grid."""
    grid = synthetic.octahedral(int(name[1:]))
    return {"latitudes": grid.latitudes, "longitudes": grid.longitudes}


def patches(release: str) -> ExitStack:
    """For a release as releases.py names it."""
    from anemoi.graphs import nodes
    from anemoi.training import losses

    if release.split(",")[0] == "0.4":
        provide_flash_attention()
    if release.split(",")[0] in ("0.6", "0.7"):
        call_models_by_keyword()

    stack = ExitStack()
    if release.split(",")[0] == "0.9":  # whose log of the variables' weights fails on a combined loss
        stack.enter_context(
            mock.patch("anemoi.training.train.tasks.base.print_variable_scaling", return_value={})
        )
    if hasattr(nodes, "ReducedGaussianGridNodes"):
        stack.enter_context(mock.patch(f"{nodes.ReducedGaussianGridNodes.__module__}.grids", octahedral))
    if hasattr(losses, "AlmostFairKernelCRPS") and not hasattr(losses, "AFCRPSFFTLoss"):
        loss = fft_crps(losses.AlmostFairKernelCRPS)
        stack.enter_context(mock.patch.object(losses, "AFCRPSFFTLoss", loss, create=True))
    return stack

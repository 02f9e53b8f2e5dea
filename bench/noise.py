"""Gives Anemoi's ensembles the noise that tlkit draws."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from unittest import mock

import numpy as np
import torch


def mixed(state: Any) -> Any:
    """SplitMix64's finaliser."""
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return state ^ state >> np.uint64(31)


def same_noise(start: datetime, draws: int, leads: int, members: int = 1) -> Any:
    """Replaces torch.randn for so many draws of one sample, as src/loader/loader.c and the kernel make it.

    Anemoi asks for [batch, member, node, channel]. Its older releases flatten the first three, and only they
    need to be told the `members`.
    """
    golden = np.uint64(0x9E3779B97F4A7C15)
    turns: Iterator[tuple[int, int]] = ((d, lead + 1) for d in range(draws) for lead in range(leads))

    def randn(size: tuple[int, ...], **_: Any) -> torch.Tensor:
        count = size[1] if len(size) == 4 else members
        keys = np.ones((count, 1), np.uint64)
        for part in (int(start.replace(tzinfo=UTC).timestamp()), *next(turns), np.arange(count)[:, None]):
            keys = mixed((mixed(keys + golden) ^ np.asarray(part, np.uint64)) + golden)
        bits = mixed(keys + np.arange(math.prod(size) // count, dtype=np.uint64) * golden)
        radius = np.sqrt(-2 * np.log(((bits >> np.uint64(40)) + 1) / 2**24))
        angle = 2 * np.pi * (bits & np.uint64(0xFFFFFF)) / 2**24
        return torch.tensor(radius * np.cos(angle)).float().reshape(size)

    return mock.patch("torch.randn", randn)

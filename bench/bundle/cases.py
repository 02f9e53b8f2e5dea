"""The models that are timed, at full size and at a small one for checks and for nodes without a GPU."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import fields
import synthetic
from node import Node
from parts import Results

GRIDS: dict[str, dict[str, Callable[[], synthetic.Grid]]] = {
    "full": {
        "o96": lambda: synthetic.octahedral(96),
        "n320": lambda: synthetic.reduced_gaussian(320, 542080),
        "iberia": lambda: synthetic.rotated_box(40, -4.5, 864, 1152, 2.5 / 111.2),
    },
    "small": {
        "o96": lambda: synthetic.octahedral(12),
        "n320": lambda: synthetic.reduced_gaussian(16, 1400),
        "iberia": lambda: synthetic.rotated_box(40, -4.5, 27, 36, 80 / 111.2),
    },
}
# Heads have 64 channels in both, so that both take the same kernels.
MODELS = {
    "full": ["model={channels: 1024, heads: 16, layers: 16}"],
    "small": ["model={channels: 128, heads: 2, layers: 2}", "train.tile=256"],
}


@dataclass
class Case:
    """`globe` and `region` name grids, and `sizes` has the settings for each size."""

    name: str
    globe: str
    sizes: dict[str, list[str]]
    region: str | None = None
    members: int = 1

    @property
    def is_transformer(self) -> bool:
        """Whether it has window attention."""
        return "model.processor=transformer" in self.sizes["full"]

    def settings(self, data: Path, size: str) -> list[str]:
        """For tl-train, with the datasets in the folder `data`."""
        region = [f"domains.{self.region}.dataset={data}/{self.region}.zarr"] if self.region else []
        model = [*MODELS[size], *self.sizes[size], f"ensemble.members={self.members}"]
        return [f"global={data}/{self.globe}.zarr", *region, *model, "variables.set=[MLPP-47]"]


def stretched(global_level: int, regional_level: int) -> list[str]:
    """The levels of a mesh that is finer over Iberia."""
    return [f"graph.mesh_level={global_level}", f"domains.iberia.mesh_level={regional_level}"]


def transformer(mesh: str, window: int) -> list[str]:
    """A sliding window over an octahedral mesh, with the encoder of checkpoints/aifs.yaml."""
    graph = f"graph={{mesh: {mesh}, encoder_cutoff: 0.6, encoder_neighbours: 64}}"
    return ["model.processor=transformer", graph, f"model.window={window}"]


IBERIA = Case("iberia", "o96", {"full": stretched(5, 10), "small": stretched(2, 5)}, region="iberia")
N320 = Case("n320", "n320", {"full": transformer("o96", 1120), "small": transformer("o8", 70)})
O96 = Case("o96", "o96", {"full": transformer("o48", 512), "small": transformer("o6", 32)})
ENSEMBLE = Case("ensemble", "o96", O96.sizes, members=4)
# The most valuable first.
CASES = [IBERIA, N320, O96, ENSEMBLE]


def write_data(folder: Path, size: str) -> Results:
    """The datasets of all cases."""
    grids = {name: make() for name, make in GRIDS[size].items()}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: fields.write_dataset(folder / f"{name}.zarr", grids[name]), grids))
    yield {"points": {name: len(grid.latitudes) for name, grid in grids.items()}}


def write_timed_data(node: Node) -> Results:
    """At the size that the node has been given."""
    yield from write_data(node.folder("data"), node.facts["size"])

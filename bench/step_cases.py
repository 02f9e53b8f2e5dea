"""The models that bench/step.py times, and the settings of Anemoi that it tries."""

from dataclasses import dataclass

FORCINGS = ["lsm", "z", "insolation", "cos_latitude", "sin_latitude", "cos_longitude", "sin_longitude"]
LEVELS = [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
SURFACE = ["10u", "10v", "2d", "2t", "msl", "sp", "tp", "cp"]
VARIABLES = sorted(FORCINGS + SURFACE + [f"{name}_{level}" for name in "qtuvz" for level in LEVELS])
# Steps at the start of a turn that are not timed: they compile, and grow the heap.
WARM_UP = 2


@dataclass
class Case:
    """A model, a region of rows x columns at `step` degrees in the grid O<octahedral>, and mesh levels."""

    channels: int
    heads: int
    layers: int
    octahedral: int
    rows: int
    columns: int
    step: float
    levels: tuple[int, int]
    members: int = 1
    gnn: bool = False  # otherwise a graph transformer
    limited: bool = False  # Anemoi's preset for a limited area, whose mesh has only the finer level
    window: int = 0  # of a transformer, which has no region, and a mesh half as fine as its grid


CASES = {
    "narrow": Case(128, 8, 8, 48, 160, 184, 0.125, (4, 8)),
    "wide": Case(1024, 16, 4, 24, 88, 100, 0.125, (3, 8)),
    "transformer": Case(256, 4, 8, 96, 0, 0, 0, (0, 0), window=512),
    "ensemble": Case(128, 8, 8, 48, 160, 184, 0.125, (4, 8), members=4),
    "gnn": Case(512, 0, 8, 24, 88, 100, 0.125, (3, 8), gnn=True),
    "narrow_gnn": Case(128, 0, 8, 48, 160, 184, 0.125, (4, 8), gnn=True),
    "limited": Case(128, 8, 8, 96, 160, 184, 0.125, (8, 8), limited=True),
}


@dataclass
class Settings:
    """What bears on Anemoi's speed. Its presets compile the graph attention alone."""

    bf16: bool = False
    recomputes: bool = False
    chunks: bool = False
    fused_optimiser: bool = True
    compiles_blocks: bool = False


SETTINGS = {
    "anemoi": Settings(recomputes=True, chunks=True, fused_optimiser=False),
    "anemoi_fastest": Settings(),
    "anemoi_compiled": Settings(compiles_blocks=True),
    "anemoi_bf16": Settings(bf16=True),
    "anemoi_bf16_chunks": Settings(bf16=True, chunks=True),
    "anemoi_bf16_compiled": Settings(bf16=True, compiles_blocks=True),
}

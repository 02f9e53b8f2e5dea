"""The tasks of bench/transfer.py: bases, regions and dates, and how their datasets and bases are made."""

import fcntl
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import tlkit

# The planet's global grid is O16, whose rows are 5.5 degrees apart. Those of its regions are 0.67 apart.
PLANET = ["--days", "200", "--grid", "16", "--rows", "37", "--columns", "49"]
PLANET_REGIONS = {"alps": [], "rockies": ["--longitude", "250"], "altai": ["--longitude", "90"]}
PLANET_BASE = [
    "model={channels: 64, heads: 4, layers: 4}",
    "loss.weights={msl: 4, z_500: 30, t_850: 30, 2t: 10, tp: 1}",
    "train={steps: 2000, batch: 2, lr: 3.0e-3, warmup: 50}",
]


@dataclass(frozen=True)
class Base:
    """A global model. Without settings, it is the one that Anemoi trained on ERA5."""

    name: str
    source: str  # era5, gfs or planet
    dates: str  # that it was trained on
    settings: tuple[str, ...] = ()


ERA5 = Base("era5", "era5", "[2025-12-01, 2026-01-31]")
GFS = Base(
    "gfs",
    "gfs",
    "[2026-03-24, 2026-04-23]",
    (
        "graph.mesh_level=3",
        "model={channels: 48, heads: 3, layers: 4}",
        "train={steps: 800, batch: 2, lr: 3.0e-3, warmup: 50}",
    ),
)
GRAPH = Base("planet-graph", "planet", "[2001-01-01, 2001-05-30]", ("graph.mesh_level=3", *PLANET_BASE))
TRANSFORMER = Base(
    "planet-transformer",
    "planet",
    GRAPH.dates,
    ("graph.mesh=o8", *PLANET_BASE, "model.processor=transformer", "model.window=64"),
)


@dataclass(frozen=True)
class Task:
    """A fine-tune. Defaults are chosen on the tasks that are not held out, and reported on the others."""

    name: str
    base: Base
    region: str
    refinement: int
    train: str
    validate: str
    held_out: bool


def planet_tasks(region: str, validate: str, held_out: bool) -> list[Task]:
    """The regional record is the last 45 or 10 of the base's 150 days."""
    usual, short = "[2001-04-16, 2001-05-30]", "[2001-05-21, 2001-05-30]"
    return [
        *(Task(f"{region}-{n}", GRAPH, region, n, usual, validate, held_out) for n in (2, 4, 8)),
        Task(f"{region}-short", GRAPH, region, 4, short, validate, held_out),
        Task(f"{region}-transformer", TRANSFORMER, region, 4, usual, validate, held_out),
    ]


TASKS = {
    task.name: task
    for task in [
        Task("era5-europe", ERA5, "europe", 2, ERA5.dates, "[2026-02-01, 2026-02-28]", False),
        Task("gfs-europe", GFS, "europe", 4, GFS.dates, "[2026-04-24, 2026-05-06]", False),
        *planet_tasks("alps", "[2001-06-01, 2001-06-20]", False),
        *planet_tasks("rockies", "[2001-06-29, 2001-07-18]", False),
        Task("era5-america", ERA5, "north-america", 2, ERA5.dates, "[2026-02-01, 2026-02-28]", True),
        Task("gfs-america", GFS, "north-america", 4, GFS.dates, "[2026-04-24, 2026-05-06]", True),
        *planet_tasks("altai", "[2001-06-14, 2001-07-03]", True),
    ]
}


@dataclass(frozen=True)
class Store:
    """Finds the real data in `shared`, and keeps what it makes in `cache`."""

    shared: Path
    cache: Path

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        """The folder of this name, which `make` fills once. Several processes may share the cache."""
        folder, done = self.cache / name, self.cache / f"{name}.done"
        self.cache.mkdir(parents=True, exist_ok=True)
        with (self.cache / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                done.touch()
        return folder

    def planet(self, region: str) -> Path:
        """The same weather, whichever the region."""
        words = ["simulate", "--output", ".", *PLANET, *PLANET_REGIONS[region]]
        return self.made(region, lambda folder: tlkit.run("dataset", words, folder))

    def dataset(self, source: str, area: str) -> Path:
        """The area is "global" or a region."""
        if source == "era5":
            return self.shared / "era5-base" / f"{area}.zarr"
        if source == "planet":
            is_global = area == "global"
            return self.planet("alps") / "global.zarr" if is_global else self.planet(area) / "region.zarr"

        words = ["create", f"{self.shared}/data/gfs-winds/{area}.nc", "--output", "winds.zarr", "--forcings"]
        words += ["--statistics-end", "2026-04-23", "--jobs", "1"]
        return self.made(f"gfs-{area}", lambda folder: tlkit.run("dataset", words, folder)) / "winds.zarr"

    def checkpoint(self, base: Base) -> Path:
        """Trains the base if the cache lacks it."""
        if not base.settings:
            return self.shared / "era5-base/last.ckpt"
        words = [*self.globe(base), f"split.train={base.dates}", *base.settings, "output=runs", "threads=1"]
        folder = self.made(f"base-{base.name}", lambda folder: tlkit.run("train", words, folder))
        return next(folder.glob("runs/*/last.safetensors"))

    def globe(self, base: Base) -> list[str]:
        """The setting of the global data."""
        return [f"global={self.dataset(base.source, 'global')}"]

    def data(self, task: Task) -> list[str]:
        """The settings of the task's data and dates, which are all that its fine-tune is given."""
        words = [
            *self.globe(task.base),
            f"domains.region.dataset={self.dataset(task.base.source, task.region)}",
        ]
        if task.base.source == "planet":
            words.append(f"domains.region.thinning={8 // task.refinement}")
        return [*words, f"split.train={task.train}", f"split.validate={task.validate}"]

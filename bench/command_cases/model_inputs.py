"""Datasets and models for the cases of models.py.

The models are narrow and shallow, so that a command's own work shows: bench/step.py times the layers.
"""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import synthetic
import tlkit

from command_cases import Bench

PLACES = ["cos_latitude", "sin_latitude", "cos_longitude", "sin_longitude"]
LEVELS = [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
SURFACE = ["10u", "10v", "2d", "2t", "msl", "sp", "skt", "tcw", "tp"]
OUTPUTS = [*SURFACE, *(f"{name}_{level}" for name in "qtuvwz" for level in LEVELS)]
VARIABLES = [*PLACES, "lsm", "z", *OUTPUTS]
# The data has one training sample, whose latest input is this.
START = "2020-01-01T06:00:00"
MODEL = ["model={channels: 48, heads: 3, layers: 2}", "split={train: null, validate: null}", "device=cpu"]


def write_dataset(path: Path, grid: synthetic.Grid) -> None:
    """Three dates. Each field is a mixture of the same few waves, which is quick at a million points."""
    latitude, longitude = np.radians(grid.latitudes), np.radians(grid.longitudes)
    waves = np.concatenate([synthetic.waves(name, grid, 1) for name in "abcdef"], dtype=np.float32)
    random = np.random.default_rng(0)
    mixtures = random.normal(size=(1, len(VARIABLES), len(waves)))
    mixtures = mixtures + 0.2 * random.normal(size=(3, *mixtures.shape[1:]))
    data = mixtures.astype(np.float32) @ waves

    data[:, :4] = [np.cos(latitude), np.sin(latitude), np.cos(longitude), np.sin(longitude)]
    data[:, 4:6] = [waves[0] > np.float32(10), waves[1]]
    rain = data[:, VARIABLES.index("tp")]
    rain[:] = 1e-4 * np.abs(rain)
    times = np.datetime64(START) + np.arange(-1, 2) * np.timedelta64(6, "h")
    synthetic.write_fields(path, grid, VARIABLES, times, data)
    synthetic.list_variables(path)


def dataset(bench: Bench, name: str, grid: Callable[[], synthetic.Grid]) -> Path:
    return bench.once(f"{name}.zarr", lambda path: write_dataset(path, grid()))


def grib_sample(bench: Bench) -> int:
    """ecCodes' message on the global model's grid, N320 or N32."""
    import eccodes

    return int(eccodes.codes_grib_new_from_samples(f"reduced_gg_pl_{320 if bench.large else 32}_grib2"))


def global_data(bench: Bench) -> list[str]:
    """The settings of the global model's data."""

    def grid() -> synthetic.Grid:
        import eccodes

        sizes = eccodes.codes_get_array(grib_sample(bench), "pl").tolist()
        return synthetic.rings(synthetic.gaussian_latitudes(len(sizes) // 2), sizes)

    return [f"global={dataset(bench, 'gaussian', grid)}"]


def stretched_data(bench: Bench) -> list[str]:
    """The settings of the stretched model's data: 949 x 1069 points at 2.5 km in O96, or 53 x 71 in O20."""
    size, rows, columns, step = (96, 949, 1069, 0.0225) if bench.large else (20, 53, 71, 0.4)
    globe = dataset(bench, "globe", lambda: synthetic.octahedral(size))
    region = dataset(bench, "region", lambda: synthetic.rotated_box(63, 15, rows, columns, step))
    return [f"global={globe}", f"domains.region.dataset={region}"]


def describe(bench: Bench, data: Callable[[Bench], list[str]]) -> str:
    """For the table."""
    if data is global_data:
        return f"{'N320' if bench.large else 'N32'}, {len(VARIABLES)} variables"
    points = "1.01 million points in O96" if bench.large else "3,763 points in O20"
    return f"{points}, {len(VARIABLES)} variables"


def model(bench: Bench, data: Callable[[Bench], list[str]]) -> Path:
    """The folder of a run of no steps."""

    def write(path: Path) -> None:
        run = tlkit.run("train", [*data(bench), *MODEL, "train.steps=0"], bench.inputs)
        shutil.move(bench.inputs / run["folder"], path)

    return bench.once(f"run-{data.__name__}", write)


def exported(bench: Bench, data: Callable[[Bench], list[str]], training: bool = False) -> Path:
    """That model as a checkpoint of Anemoi's. One for training has model-anemoi.yaml beside it."""

    def write(folder: Path) -> None:
        folder.mkdir()
        options = ["--training", "train={steps: 1, batch: 1}"] if training else []
        tlkit.run("export", [str(model(bench, data)), *options, "--output", "model.ckpt"], folder)

    return bench.once(f"{'training' if training else 'inference'}-{data.__name__}", write) / "model.ckpt"

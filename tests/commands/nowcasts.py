"""Made-up radar, and a nowcaster that trains in seconds."""

import netCDF4
import numpy as np
import tl

TINY = [
    "nowcast={context: 2, frames: 2, crop: 16, predicts: velocity}",
    "vae={widths: [8, 8, 8], blocks: 1, latent_channels: 2, groups: 2, discriminator_channels: 4}",
    "denoiser={channels: 8, depth: 1, heads: 2}",
    "alignment={channels: 8, heads: 2}",
]
STORED = tl.ROOT / "tests/data/format-1/nowcaster/runs/0663065b323f8b7f0ddd55804137c31d"
STORED_RADAR = tl.ROOT / "tests/data/format-1/radar.nc"
HELD_OUT = "split.validate=2020-06-03"


def write_radar(path, rows=26, columns=37, km=2.0, days=3, frames=8, seed=0, missing=(), chunks=None):
    """Showers that drift east, every 10 minutes from noon, daily from 1 June 2020. A corner is masked."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:rows, :columns]
    times, fields = [], []
    for day in range(days):
        cells = random.uniform([0, -4, 2], [rows, columns, 12], (6, 3))
        for frame in range(frames):
            if (day, frame) in missing:
                continue
            rain = sum(peak * np.exp(-((y - i) ** 2 + (x - j - frame) ** 2) / 14) for i, j, peak in cells)
            fields.append(np.where((y < 5) & (x < 6), np.nan, np.where(rain > 0.1, rain, 0)))
            times.append(day * 1440 + 720 + frame * 10)
    with netCDF4.Dataset(path, "w") as file:
        axes = {
            "time": (times, "minutes since 2020-06-01", "time"),
            "y": (-km * np.arange(rows), "km", "projection_y_coordinate"),
            "x": (km * np.arange(columns), "km", "projection_x_coordinate"),
        }
        for name, (values, units, standard_name) in axes.items():
            file.createDimension(name, len(values))
            axis = file.createVariable(name, "f8", (name,))
            axis[:] = values
            axis.setncatts({"units": units, "standard_name": standard_name})
        rain = file.createVariable("rain", "f4", tuple(axes), fill_value=np.nan, chunksizes=chunks)
        rain[:] = fields
        rain.setncatts({"units": "mm/h", "standard_name": "rainfall_rate"})
    return path


def train(folder, radar, *words, steps=3, **options):
    """All three parts. The result is that of the denoiser's run."""
    recipe = folder / "nowcaster.yaml"
    recipe.write_text(
        "stages:\n" + "".join(f"  {p}: {{nowcast.part: {p}}}\n" for p in ("vae", "alignment", "denoiser"))
    )
    common = [
        f"domains.home.dataset={radar}",
        f"output={folder}/runs",
        f"train={{steps: {steps}, batch: 2, lr: 3e-3, warmup: 0, validate_samples: 2}}",
    ]
    return tl.run("train", recipe, *TINY, *common, *words, **{"build": tl.PLAIN, **options})

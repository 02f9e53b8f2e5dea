"""pySTEPS's STEPS. As a program it is the peer of tl-nowcast in `make bench-commands`."""

import io
import sys
from contextlib import redirect_stdout
from typing import Any

import netCDF4
import numpy as np
import rain

# STEPS takes its motion and its autoregression from the last three frames.
CONTEXT, FRAMES = 3, 6


def nowcast(context: Any, members: int, km: float, **options: Any) -> Any:
    """As in pySTEPS's own example of STEPS, with its defaults. What drifts in from outside is NaN."""
    context = context[-CONTEXT:]
    with redirect_stdout(io.StringIO()):
        from pysteps import motion, nowcasts

        decibels = np.where(context >= 0.1, 10 * np.log10(np.fmax(context, 0.1)), -15)
        velocity = motion.get_method("LK")(np.where(np.isfinite(context), decibels, np.nan))
        ahead = nowcasts.get_method("steps")(
            decibels, velocity, FRAMES, members, precip_thr=-10, kmperpixel=km, timestep=10, seed=1, **options
        )
    return np.where(ahead < -10, 0, 10 ** (ahead / 10))


def main() -> None:
    """Nowcasts from the last frames of a composite, at the recipe's pixels, and writes the members."""
    source, output, pooling, km, members, threads = sys.argv[1:]
    with netCDF4.Dataset(source) as file:
        context = rain.pool(np.ma.filled(file["rain"][-CONTEXT:], np.nan), int(pooling))
    ahead = nowcast(context, int(members), float(km), domain="spectral", num_workers=int(threads))

    with netCDF4.Dataset(output, "w") as file:
        values = np.where(np.isnan(context[-1]), np.nan, np.nan_to_num(ahead)).swapaxes(0, 1)
        dimensions = ("time", "member", "y", "x")
        for name, size in zip(dimensions, values.shape, strict=True):
            file.createDimension(name, size)
        file.createVariable("rain_rate", "f4", dimensions, compression="zlib", complevel=1)[:] = values


if __name__ == "__main__":
    main()

"""tl-nowcast beside pySTEPS's STEPS, with the same composite, pixels, members and leads.

The model is that of recipes/nowcast.yaml after one step of training, which costs as much to run as a
trained one. The two methods differ, so only the shapes and masks of their results can be compared.
"""

from functools import partial
from pathlib import Path

import tlkit

from . import Bench, Trial, ours, require

PYTHON = tlkit.ROOT / "build" / "pysteps" / "bin" / "python"
PIXEL_KM, CONTEXT = 2, 7


def write_composite(path: Path, shape: tuple[int, int], km: int, frames: int) -> None:
    """Drifting showers over a third of the area. The corners are beyond the radars' range."""
    import numpy as np
    import rain

    random = np.random.default_rng(0)
    waves = np.hypot(np.fft.fftfreq(shape[0], km)[:, None], np.fft.rfftfreq(shape[1], km))
    lasting, *passing = (
        np.fft.irfft2(np.fft.rfft2(random.standard_normal(shape)) * (waves + 0.01) ** -1.8, shape)
        for _ in range(1 + frames)
    )
    fields = np.array([np.roll(lasting, 8 // km * t, (0, 1)) + passing[t] / 5 for t in range(frames)])
    rates = np.expm1(np.maximum(fields / fields.std() - 0.4, 0))
    y, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]  # type: ignore[misc]
    rain.write(path, np.where(np.hypot(x, y) < 1.15, rates, np.nan), "2021-06-01", minutes=10, km=km)


def write_model(folder: Path) -> None:
    """Leaves model.safetensors there."""
    folder.mkdir()
    write_composite(folder / "train.nc", (48, 48), PIXEL_KM, 16)
    words = [str(tlkit.ROOT / "recipes" / "nowcast.yaml"), "domains.radar.dataset=train.nc"]
    result = tlkit.run("train", [*words, "train={steps: 1, batch: 2}"], folder)
    (folder / result["checkpoint"]).rename(folder / "model.safetensors")


def compare(our_folder: Path, their_folder: Path | None) -> None:
    """Members must also differ from each other."""
    import numpy as np
    import rain

    results = [rain.read_members(folder / "rain.nc") for folder in (our_folder, their_folder) if folder]
    for values in results:
        require(np.nanmax(values.std(0)) > 0, "members that differ")
        require(np.array_equal(np.isnan(values), np.isnan(results[0])), "the same shape and mask")


def nowcast(bench: Bench) -> Trial:
    """The large composite is about that of Germany."""
    shape, km, members = ((1100, 900), 1, 10) if bench.large else ((136, 168), 2, 10)
    composite = bench.once("composite.nc", partial(write_composite, shape=shape, km=km, frames=CONTEXT))
    model = bench.once("model", write_model) / "model.safetensors"
    words = [f"threads={bench.threads}", f"--input={composite}", f"--members={members}", "--picture=none"]
    script = tlkit.ROOT / "bench" / "peer_steps.py"
    return Trial(
        input=f"{shape[0] * km} by {shape[1] * km} km at {PIXEL_KM} km, {members} members, 6 leads",
        ours=ours("nowcast", model, *words, "--output=rain.nc"),
        theirs=[
            PYTHON,
            script,
            composite,
            "rain.nc",
            *map(str, (PIXEL_KM // km, PIXEL_KM, members, bench.threads)),
        ],
        peer="pySTEPS",
        check=compare,
        variables={"OMP_NUM_THREADS": "1"},  # as pySTEPS advises beside its own workers
    )


CASES = {"nowcast": nowcast}

"""Trains recipes/nowcast-nbody.yaml, and measures the energy of its nowcasts (`make bench-nbody`).

The energy is read off the pictures by tracking the bodies, and owes nothing to the alignment network.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import rain
import tlkit

CONTEXT, FRAMES = 2, 4


def track(pictures: Any, before: Any, file: Any) -> Any:
    """[frame, body, 2], from two known positions on. A body is the centroid of its share of the light."""
    grid = np.stack(np.meshgrid(file["x"][:], file["y"][:]), -1).reshape(-1, 2)
    path = list(before)
    for picture in pictures:
        at = 2 * path[-1] - path[-2]
        # Wide bells first find a body that has strayed.
        for width in [2.5 * file.sigma] * 6 + [file.sigma] * 12:
            near = np.exp(-((grid[:, None] - at) ** 2).sum(-1) / (2 * width**2))
            shares = near / (near.sum(1, keepdims=True) + 0.02) * picture.reshape(-1, 1)
            at = (shares.T @ grid + 1e-3 * at) / (shares.sum(0)[:, None] + 1e-3)
        path.append(at)
    return np.array(path[len(before) :])


def energies(path: Any, file: Any) -> Any:
    """Between each two frames, by the file's formula."""
    middle, velocity = (path[1:] + path[:-1]) / 2, np.diff(path, axis=0)
    squares = ((middle[:, :, None] - middle[:, None]) ** 2).sum(-1)
    pairs = (1 / file.softening - 1 / np.sqrt(squares + file.softening**2)).sum((1, 2)) / 2
    own = file.mass * velocity**2 / 2 + file.wall * (middle / file.reach) ** 6
    return own.sum((1, 2)) + file.gravity * pairs


def main() -> None:
    """Ends with one line of JSON: mean absolute errors of the energy, and squared errors of pixels."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="of training and nowcasts")
    parser.add_argument("--runs", type=int, default=96, help="the last ones, which are held out")
    parser.add_argument("--checkpoint", type=Path, help="score this one, and do not train")
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    args = parser.parse_args()
    errors: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        tlkit.run("dataset", ["nbody", "--output=nbody.nc"], folder)
        settings = ["domains.bodies.dataset=nbody.nc", *args.settings]
        recipe = str(tlkit.ROOT / "recipes" / "nowcast-nbody.yaml")
        checkpoint = str(
            args.checkpoint.resolve()
            if args.checkpoint
            else tlkit.run("train", [recipe, *settings], folder)["checkpoint"]
        )
        with netCDF4.Dataset(folder / "nbody.nc") as file:
            file.set_auto_mask(False)
            length, times = int(file.frames_per_run), rain.dates_of(file)
            for now in range(len(times) - args.runs * length + CONTEXT - 1, len(times), length):
                truth = file["brightness"][now + 1 : now + 1 + FRAMES]
                words = [
                    checkpoint,
                    *settings,
                    f"--date={times[now]}",
                    "--members=4",
                ]
                found = {"tracker": truth[None]}
                for name, more in [("unaligned", []), ("aligned", ["--conserve-energy"])]:
                    tlkit.run("nowcast", [*words, *more, f"--output={name}.nc", "--picture=none"], folder)
                    with netCDF4.Dataset(folder / f"{name}.nc") as nowcast:
                        found[name] = np.asarray(nowcast["brightness"][...]).swapaxes(0, 1)
                    errors.setdefault(f"{name}_mse", []).append(((found[name] - truth) ** 2).mean())
                for name, members in found.items():
                    paths = [track(member, file["position"][now - 1 : now + 1], file) for member in members]
                    off = [np.abs(energies(path, file) - file["energy"][now]).mean() for path in paths]
                    errors.setdefault(f"{name}_energy_error", []).append(float(np.mean(off)))
    gains = np.subtract(errors["unaligned_energy_error"], errors["aligned_energy_error"])
    doubt = gains.std(ddof=1) / len(gains) ** 0.5
    print(f"alignment lowers the error by {gains.mean():.4f}, with a standard error of {doubt:.4f}")
    print(json.dumps({key: round(float(np.mean(values)), 5) for key, values in errors.items()}))


if __name__ == "__main__":
    main()

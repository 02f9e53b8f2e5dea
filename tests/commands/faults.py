"""Spoils copies of datasets in the ways in which real ones go wrong."""

from pathlib import Path

import numpy as np
import tl


def era5(*more, **datasets):
    """The words of the main job, with other datasets in place of `globe` or `europe`."""
    base = tl.shared("era5-base")
    paths = {"globe": base / "global.zarr", "europe": base / "europe.zarr", **datasets}
    data = [f"global={paths['globe']}", f"domains.europe.dataset={paths['europe']}"]
    return [base / "last.ckpt", tl.ROOT / "recipes" / "era5-europe.yaml", *data, *more]


def break_in_mid_run(path):
    """Cuts a chunk short once a run has taken a step. Returns its folder, the chunk and its bytes."""
    folder = tl.wait_for(lambda: next(Path().glob("runs/[!.]*"), None))
    tl.wait_for(lambda: "lr-AdamW" in (folder / "metrics.jsonl").read_text())
    chunk = Path(path)
    sound = chunk.read_bytes()
    chunk.write_bytes(sound[:100])
    return folder, chunk, sound


class Copy:
    """A dataset that states no units, and whose statistics follow its values as those of a new one do."""

    def __init__(self, source, path="bad.zarr"):
        self.path, self.group = path, tl.copy_dataset(source, path)
        self.names, self.data = self.group.attrs["variables"], self.group["data"][:]
        self.dates = [str(date) for date in self.group["dates"][:].astype("M8[s]")]
        metadata = self.group.attrs.get("variables_metadata", {})
        self.group.attrs["variables_metadata"] = {
            name: {key: value for key, value in entry.items() if key != "units"}
            for name, entry in metadata.items()
        }

    def __getitem__(self, name):
        """[date, point], as a view."""
        return self.data[:, self.names.index(name), 0]

    def __setitem__(self, name, values):
        self[name][:] = values

    def save(self, statistics=True):
        self.group["data"][:] = self.data
        wide = np.ma.masked_invalid(self.data.astype(float)).swapaxes(0, 1).reshape(len(self.names), -1)
        for key, method in {"mean": "mean", "stdev": "std", "minimum": "min", "maximum": "max"}.items():
            if statistics:
                self.group[key][:] = getattr(wide, method)(axis=1).filled(np.nan)
        return self.path

    def turn_winds(self, degrees, u="10u", v="10v"):
        wind = (self[u] + 1j * self[v]) * np.exp(1j * np.radians(degrees))
        self[u], self[v] = wind.real, wind.imag

    def shift(self, steps, names=None):
        """Each date gets the values of a later one; of a time in between, if `steps` is a fraction."""
        for name in names or self.names:
            whole, part = int(np.floor(steps)), steps % 1
            self[name] = (1 - part) * np.roll(self[name], -whole, 0) + part * np.roll(
                self[name], -whole - 1, 0
            )

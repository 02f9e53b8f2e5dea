"""The continuous radar records, their splits by day, and the scores of nowcasts on them.

Settings are chosen with `--choosing`, which trains on the early days and scores the next. Without it those
days are trained on too, and the last days are scored, which play no part in any choice.
"""

import argparse
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import peer_steps
import rain
import tlkit
from peer_steps import FRAMES
from scipy import stats

RECIPE = str(tlkit.ROOT / "recipes" / "nowcast.yaml")
# The recipe's pixels, and its step in the files' frames.
PIXEL_KM, STRIDE = 2, 2
# The edges of the bands of the spectrum, in pixels.
WAVELENGTHS = 4 * 2 ** (np.arange(8, -1, -1) / 2)


@dataclass
class Record:
    """One radar network. Days are given as the first and the last."""

    name: str
    file: Path
    variable: str
    to_rate: int
    pooling: int
    early: tuple[str, str]
    choosing: tuple[str, str]
    held_out: tuple[str, str]
    reading: list[str] = field(default_factory=list)

    def training(self, choosing: bool) -> list[str]:
        """The settings of a run, which never reads the days that are scored in the end."""
        days = f"[{self.early[0]},{self.early[1] if choosing else self.choosing[1]}]"
        return [f"domains.{self.name}.dataset={self.file}", *self.reading, f"split.train={days}"]

    def scoring(self, choosing: bool) -> str:
        """The setting of tl-verify."""
        return f"split.validate=[{','.join(self.choosing if choosing else self.held_out)}]"

    @cached_property
    def frames(self) -> tuple[list[str], Any]:
        """The dates, and the rain in mm/h at the recipe's pixels, with north up."""
        with netCDF4.Dataset(self.file) as file:
            # The German times are fractions of hours, which do not all fall on a second.
            seconds = np.array(rain.dates_of(file), "datetime64[s]") + np.timedelta64(30, "s")
            values = np.ma.filled(file[self.variable][...].astype("f4"), np.nan) * self.to_rate
            latitudes = file["latitudes" if "latitudes" in file.variables else "lat"][...]
        north_up = values if latitudes[0].mean() > latitudes[-1].mean() else values[:, ::-1]
        return [f"{date}:00" for date in seconds.astype("datetime64[m]")], rain.pool(north_up, self.pooling)

    def case(self, start: str) -> tuple[Any, Any]:
        """The hour up to the start, and the truth, which is masked where the start's frame is too."""
        dates, frames = self.frames
        now = dates.index(start)
        truth = frames[now + STRIDE :: STRIDE][:FRAMES]
        return frames[now - 6 * STRIDE : now + 1 : STRIDE], np.where(np.isnan(frames[now]), np.nan, truth)

    def steps_members(self, start: str, args: argparse.Namespace, **options: Any) -> Any:
        """pySTEPS's, from the cache if it has them."""
        name = "-".join([self.name, start, str(args.members), *options])
        path = args.cache / f"{name}.npy" if args.cache else None
        if path and path.exists():
            return np.load(path)
        members = peer_steps.nowcast(
            self.case(start)[0], args.members, PIXEL_KM, domain="spectral", **options
        )
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, members.astype("f4"))
        return members.astype("f4")


GERMANY = Record(
    name="radar",
    file=rain.DATA / "radar-radolan" / "example_areal_reference_data.nc",
    variable="rainfall_amount",
    to_rate=12,
    pooling=2,
    early=("2018-05-10", "2018-05-14"),
    choosing=("2018-05-15", "2018-05-16"),
    held_out=("2018-05-17", "2018-05-20"),
    reading=["domains.radar.stored_units=mm/5min"],
)
SWEDEN = Record(
    name="sweden",
    file=rain.DATA / "radar-smhi" / "openmrg_rad_8d.nc",
    variable="R",
    to_rate=1,
    pooling=1,
    early=("2015-07-22", "2015-07-25"),
    choosing=("2015-07-26", "2015-07-26"),
    held_out=("2015-07-27", "2015-07-29"),
)


def parser(description: str | None) -> argparse.ArgumentParser:
    """With the options of both benchmarks."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument("settings", nargs="*", help="of the training")
    result.add_argument("--members", type=int, default=24, help="24 is the default of STEPS")
    result.add_argument("--every", default="1h", help="between starts")
    result.add_argument("--choosing", action="store_true", help="score the days on which settings are chosen")
    result.add_argument("--checkpoint", type=Path, help="take this German nowcaster, and do not train one")
    result.add_argument("--cache", type=Path, help="keep pySTEPS's members in this folder")
    result.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    return result


def german_nowcaster(folder: Path, args: argparse.Namespace) -> tuple[str, dict[str, float]]:
    """The checkpoint, and how long it took to train."""
    if args.checkpoint:
        return str(args.checkpoint.resolve()), {}
    return rain.train(folder, [RECIPE, *GERMANY.training(args.choosing), *args.settings])


def spectrum(frames: Any) -> Any:
    """The mean power of [..., lead, row, column] in each band, as [lead, band]. Masked pixels are dry."""
    rows, columns = frames.shape[-2:]
    power = (np.abs(np.fft.rfft2(np.nan_to_num(frames))) ** 2).reshape(-1, FRAMES, rows, columns // 2 + 1)
    waves = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns))
    bands = np.digitize(waves, 1 / WAVELENGTHS, right=True)
    return np.stack([power.mean(0)[:, bands == band].mean(1) for band in range(1, len(WAVELENGTHS))], 1)


def sums(members: Any, truth: Any) -> dict[str, Any]:
    """What adds up over starts. A member is dry where it has no value."""
    members = np.where(np.isnan(truth), np.nan, np.nan_to_num(members))
    seen = np.isfinite(truth)
    values, observed = members[:, seen], truth[seen]
    crps = rain.crps(members, truth, 0)
    spread = np.abs(values - observed).mean(0) - crps
    return {
        "pixels": seen.sum(),
        "crps": crps.sum(),
        "fair_crps": (crps - spread / (len(members) - 1)).sum(),
        "hits": ((values >= 1) & (observed >= 1)).sum(),
        "events": ((values >= 1) | (observed >= 1)).sum(),
        "rain": values.mean(0).sum(),
        "observed_rain": observed.sum(),
        "power": spectrum(members),
        "observed_power": spectrum(truth),
    }


def scores(cases: list[dict[str, Any]]) -> dict[str, float]:
    """Of all starts together. The CSI is at 1 mm/h, and the spectra are compared by lead and band."""
    total = {key: sum(case[key] for case in cases) for key in cases[0]}
    power = total["power"] / total["observed_power"]
    return {
        "crps": total["crps"] / total["pixels"],
        "fair_crps": total["fair_crps"] / total["pixels"],
        "csi": total["hits"] / total["events"],
        "mean_ratio": total["rain"] / total["observed_rain"],
        "least_power_ratio": power.min(),
        "most_power_ratio": power.max(),
    }


def by_day(starts: list[str], cases: list[dict[str, Any]]) -> dict[str, Any]:
    """Each day's sum of the CRPS, and its pixels."""
    days: dict[str, Any] = {}
    for start, case in zip(starts, cases, strict=True):
        days[start[:10]] = days.get(start[:10], 0) + np.array([case["crps"], case["pixels"]])
    return days


def ratio_interval(ours: Any, theirs: Any) -> tuple[float, float]:
    """95% for the ratio of two sums over days, by the jackknife and Student's t."""
    days = len(ours)
    without_one = (ours.sum() - ours) / (theirs.sum() - theirs)
    margin = stats.t.ppf(0.975, days - 1) * np.sqrt((days - 1) * without_one.var())
    return ours.sum() / theirs.sum() - margin, ours.sum() / theirs.sum() + margin

"""Trains recipes/nowcast.yaml on a week of German radar, and scores the next days (`make bench-nowcast`).

pySTEPS's STEPS gets the same frames, starts, members and mask, and the same code scores both.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import radar_weeks
import rain
import tlkit
from radar_weeks import GERMANY


def score_start(folder: Path, checkpoint: str, start: str, args: argparse.Namespace) -> dict[str, Any]:
    """The sums of each system. Those "inside" leave out the pixels that pySTEPS brings from outside."""
    words = [checkpoint, f"--date={start}", f"--members={args.members}", "--picture=none"]
    tlkit.run("nowcast", [*words, "--output=members.nc"], folder)
    ours, truth = rain.read_members(folder / "members.nc"), GERMANY.case(start)[1]
    theirs = GERMANY.steps_members(start, args)
    inside = np.where(np.isnan(theirs).any(0), np.nan, truth)
    return {
        "tlkit": radar_weeks.sums(ours, truth),
        "pysteps": radar_weeks.sums(theirs, truth),
        "unperturbed": radar_weeks.sums(GERMANY.steps_members(start, args, vel_pert_method=None), truth),
        "inside": [rain.crps(members, inside, 0).sum() for members in (ours, theirs)],
    }


def summarise(starts: list[str], cases: list[dict[str, Any]]) -> dict[str, float]:
    """tlkit's scores have no prefix. "Unperturbed" is STEPS without its perturbations of the motion."""
    figures: dict[str, float] = {}
    for system, prefix in [("tlkit", ""), ("pysteps", "pysteps_"), ("unperturbed", "pysteps_unperturbed_")]:
        scores = radar_weeks.scores([case[system] for case in cases])
        print(f"{system:12}", "  ".join(f"{key} {value:.4f}" for key, value in scores.items()))
        figures |= {prefix + key: value for key, value in scores.items()}

    ours, theirs = (radar_weeks.by_day(starts, [case[s] for case in cases]) for s in ("tlkit", "pysteps"))
    for day, (crps, pixels) in ours.items():
        print(f"{day}   CRPS {crps / pixels:.4f}, pySTEPS {theirs[day][0] / pixels:.4f}")
    low, high = radar_weeks.ratio_interval(*(np.array([*days.values()])[:, 0] for days in (ours, theirs)))
    inside = np.sum([case["inside"] for case in cases], 0)
    return figures | {
        "crps_ratio": figures["crps"] / figures["pysteps_crps"],
        "crps_ratio_low": low,
        "crps_ratio_high": high,
        "crps_ratio_without_inflow": inside[0] / inside[1],
        "days": len(ours),
    }


def main() -> None:
    """Ends with one line of JSON."""
    args = radar_weeks.parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        checkpoint, training = radar_weeks.german_nowcaster(folder, args)

        words = [GERMANY.scoring(args.choosing), f"--members={args.members}", f"--every={args.every}"]
        verified = tlkit.run("verify", [checkpoint, *words], folder)
        starts = [case["date"] for case in verified["cases"]]
        figures = summarise(starts, [score_start(folder, checkpoint, start, args) for start in starts])
        if not np.isclose(figures["crps"], verified["plain_crps"], rtol=1e-3):
            sys.exit(f"tl-verify has another CRPS, {verified['plain_crps']}, so its cases were not these")

        wettest = max(starts, key=lambda start: np.nansum(GERMANY.case(start)[0][-1]))
        figures |= rain.align(folder, [checkpoint, f"--date={wettest}"])
    figures |= {
        f"{name}_crps": verified[f"{name}_crps"] for name in ("extrapolation", "persistence", "no_rain")
    }
    figures |= {"starts": len(starts), "members": args.members, **training}
    print(json.dumps({key: round(float(value), 5) for key, value in figures.items()}))


if __name__ == "__main__":
    main()

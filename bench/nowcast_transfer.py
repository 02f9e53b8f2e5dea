"""Moves the German nowcaster to Swedish radar (`make bench-nowcast-transfer`).

For each seed, a warm start and a run from scratch take the same steps on the same days, each at its default
rate. pySTEPS's STEPS is scored on the same starts.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import radar_weeks
import rain
import tlkit
from radar_weeks import RECIPE, SWEDEN


def main() -> None:
    """Ends with one line of JSON."""
    parser = radar_weeks.parser(__doc__)
    parser.add_argument("--steps", type=int, default=200, help="on the Swedish radar")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    seeds = range(1, args.seeds + 1)

    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        runs = {"base": radar_weeks.german_nowcaster(folder, args)[0]}
        # The Swedish composite is 48 by 37 pixels.
        data = SWEDEN.training(args.choosing)
        words = [RECIPE, "domains.radar=null", *data, "nowcast.crop=48", f"train.steps={args.steps}"]
        for seed in seeds:
            own = [*words, *args.settings, f"train.seed={seed}"]
            runs[f"warm{seed}"] = tlkit.run("warmstart", [runs["base"], *own], folder)["checkpoint"]
            runs[f"scratch{seed}"] = tlkit.run("train", own, folder)["checkpoint"]

        options = [f"--names={','.join(runs)}", f"--members={args.members}", f"--every={args.every}"]
        verified = tlkit.run(
            "verify", [*runs.values(), data[0], SWEDEN.scoring(args.choosing), *options], folder
        )

    steps, persistence = [], []
    for start in (case["date"] for case in verified["cases"]):
        context, truth = SWEDEN.case(start)
        steps.append(rain.crps(np.nan_to_num(SWEDEN.steps_members(start, args)), truth, 0))
        persistence.append(np.abs(context[-1] - truth)[np.isfinite(truth)])
    if not np.isclose(np.concatenate(persistence).mean(), verified["persistence_crps"], rtol=1e-3):
        sys.exit("pySTEPS was not scored on the pixels that tl-verify scored")

    crps = {row["model"]: row["plain_crps"] for row in verified["scores"] if not row["lead_minutes"]}
    by_seed = {kind: [round(crps[f"{kind}{seed}"], 5) for seed in seeds] for kind in ("warm", "scratch")}
    figures = {f"{kind}_crps": np.mean(values) for kind, values in by_seed.items()}
    figures |= {"base_crps": crps["base"], "pysteps_crps": np.concatenate(steps).mean()}
    figures |= {f"{name}_crps": verified[f"{name}_crps"] for name in ("extrapolation", "no_rain")}
    rounded = {key: round(float(value), 5) for key, value in figures.items()}
    print(json.dumps({**rounded, "crps_by_seed": by_seed, "starts": len(steps)}))


if __name__ == "__main__":
    main()

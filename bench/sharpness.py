"""Scores recipes/sharp.yaml against the default fine-tune (`make bench-sharpness`).

Both get a task of bench/transfer_tasks.py. tl-verify measures how much of the analysis's variance they keep
in the shorter half of the region's waves, and their RMSE.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import tlkit
from transfer_tasks import TASKS, Store

LEADS = (6, 24)
RECIPE = str(tlkit.ROOT / "recipes" / "sharp.yaml")


def figures_of(verified: dict[str, Any], names: list[str]) -> dict[str, dict[str, dict[str, float]]]:
    """By model, and then by variable and lead. The RMSEs are over those of the base."""
    rows: dict[tuple[str, str, str, float], dict[str, Any]] = {}
    for row in verified["scores"] + verified["spectra"]:
        rows.setdefault((row["model"], row["area"], row["variable"], row["lead_hours"]), {}).update(row)

    figures: dict[str, dict[str, dict[str, float]]] = {name: {} for name in names}
    for (name, area, variable, lead), row in rows.items():
        if name in names and area == "region" and lead in LEADS:
            outside = [rows[model, "outside", variable, lead]["rmse"] for model in (name, "base")]
            figures[name][f"`{variable}`, +{lead:g} h"] = {
                "Small-scale variance": row["small_scale_variance"],
                "RMSE": row["rmse"] / rows["base", area, variable, lead]["rmse"],
                "RMSE outside": outside[0] / outside[1],
            }
    return figures


def print_table(figures: dict[str, dict[str, dict[str, float]]]) -> None:
    """A row for each figure and model."""
    columns = figures["base"]
    print("| | Model |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 2) + "|")
    for figure in next(iter(columns.values())):
        for name, cells in figures.items():
            print(f"| {figure} | {name} |", " | ".join(f"{c[figure]:.2f}" for c in cells.values()), "|")


def main() -> None:
    """Prints a table, and ends with its figures as one line of JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="key=value for each fine-tune")
    parser.add_argument("--task", choices=TASKS, default="era5-america")
    parser.add_argument("--weights", help="of the spectral part, such as 0.5,1,2, in place of the recipe's")
    parser.add_argument("--shared", type=Path, default=tlkit.ROOT.parent / "shared", help="the real data")
    parser.add_argument("--cache", type=Path, default=tlkit.ROOT / "build/transfer", help="keeps the bases")
    args = parser.parse_args()

    variants = {"default": [], "sharp": [RECIPE]}
    if args.weights:
        weighted = {
            f"weight-{w}": [RECIPE, f"loss.parts.amplitude_spectrum.weight={w}"]
            for w in args.weights.split(",")
        }
        variants = {"default": [], **weighted}
    task, store = TASKS[args.task], Store(args.shared.resolve(), args.cache.resolve())
    data = [*store.data(task), "threads=1"]
    settings = [*data, *(["train.seed=2"] if task.held_out else []), *args.settings]

    models = {"base": str(store.checkpoint(task.base))}
    with tempfile.TemporaryDirectory() as scratch:
        for name, words in variants.items():
            models[name] = tlkit.run("warmstart", [models["base"], *words, *settings], Path(scratch))[
                "checkpoint"
            ]
        verified = tlkit.run("verify", [*models.values(), *data, "--names", ",".join(models)], Path(scratch))
    figures = figures_of(verified, list(models))
    print_table(figures)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()

"""Scores fine-tunes with nothing set but the data and the dates against their bases (`make bench-transfer`).

Every figure is an RMSE by tl-verify over that of the base, so less than 1 is a gain. The control is the base,
trained on for as many steps and with a balanced loss, but without a region.
bench/transfer_tasks.py has the tasks.
"""

import argparse
import json
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tlkit
from transfer_tasks import TASKS, Store, Task

LEADS = (6, 24, 48)
AREAS = ("region", "outside")
EXTRAS = ("start", "control")

# By area, lead and variable.
Ratios = dict[str, dict[int, dict[str, float]]]


@dataclass(frozen=True)
class Suite:
    """What all tasks of one call share."""

    store: Store
    output: Path
    settings: list[str]
    extras: list[str]  # of EXTRAS

    def warm_start(self, task: Task, words: list[str]) -> dict[str, Any]:
        """A run from the task's base. Held-out tasks have a seed of their own."""
        seed = ["train.seed=3"] if task.held_out else []
        line = [str(self.store.checkpoint(task.base)), *seed, *words, "threads=1"]
        return tlkit.run("warmstart", [*line, f"output={self.output / task.name}"], self.output)

    def control(self, task: Task, recipe: dict[str, Any]) -> str:
        """The checkpoint of the control, which tasks with the same base, dates and length share."""
        length = [f"train.{key}={recipe[f'train.{key}']}" for key in ("steps", "batch")]
        words = [*self.store.globe(task.base), f"split.train={task.train}", *length, "loss.balance=true"]
        name = "-".join(["control", task.base.name, task.train[1:11], *length, str(task.held_out)])
        folder = Store(self.store.shared, self.output).made(
            name, lambda folder: (folder / "path").write_text(self.warm_start(task, words)["checkpoint"])
        )
        return (folder / "path").read_text()

    def verify(self, task: Task, models: dict[str, str]) -> dict[str, Ratios]:
        """The ratios of each model."""
        words = [str(self.store.checkpoint(task.base)), *models.values(), *self.store.data(task), "threads=1"]
        words += ["--names", ",".join(["base", *models]), "--steps", "8", "--every", "12h"]
        result = tlkit.run("verify", [*words, "--output", f"{task.name}/verification"], self.output)
        return {name: ratios_of(result["scores"], name) for name in models}

    def run(self, task: Task) -> dict[str, Any]:
        """Trains and scores one task."""
        words = [*self.store.data(task), *self.settings]
        models = {"end": self.warm_start(task, words)["checkpoint"]}
        recipe = tlkit.run("inspect", [models["end"]], self.output)["recipe"]
        if "start" in self.extras:
            start = self.warm_start(task, [*words, "train.steps=0", "split.validate=null"])
            models["start"] = start["checkpoint"]
        if "control" in self.extras:
            models["control"] = self.control(task, recipe)
        chosen = {key: recipe[f"train.{key}"] for key in ("steps", "batch", "lr")}
        return {**chosen, **self.verify(task, models)}


def ratios_of(scores: list[dict[str, Any]], model: str) -> Ratios:
    """Of the model's own variables, without the wind speed that tl-verify derives from them."""
    rmse = {(row["model"], row["area"], row["lead_hours"], row["variable"]): row["rmse"] for row in scores}
    ratios: Ratios = {area: {lead: {} for lead in LEADS} for area in AREAS}
    for (name, area, lead, variable), value in rmse.items():
        if name == model and lead in LEADS and variable != "10si":
            ratios[area][lead][variable] = value / rmse["base", area, lead, variable]
    return ratios


def mean(ratios: Ratios, area: str, leads: tuple[int, ...] = LEADS) -> str:
    """The geometric mean over the variables and the leads."""
    return f"{statistics.geometric_mean(r for lead in leads for r in ratios[area][lead].values()):.3f}"


def worst(ratios: Ratios, area: str) -> str:
    """The largest ratio, and where it is."""
    ratio, variable, lead = max((r, name, lead) for lead in LEADS for name, r in ratios[area][lead].items())
    return f"{ratio:.3f} (`{variable}`, +{lead} h)"


def row_of(name: str, result: dict[str, Any]) -> dict[str, str]:
    """The cells of a task, by their headings."""
    end = result["end"]
    row = {
        "Task": name,
        "Steps, batch, rate": f"{result['steps']}, {result['batch']}, {result['lr']:.2g}",
        "Region": mean(end, "region"),
        "At +6, +24, +48 h": ", ".join(mean(end, "region", (lead,)) for lead in LEADS),
        "Worst inside": worst(end, "region"),
        "Outside": mean(end, "outside"),
        "Worst outside": worst(end, "outside"),
    }
    if "control" in result:
        row["Control: region, outside"] = ", ".join(mean(result["control"], area) for area in AREAS)
    if "start" in result:
        row["Step 0, +24 h: region, outside"] = ", ".join(mean(result["start"], a, (24,)) for a in AREAS)
    return row


def arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="key=value for each fine-tune, in place of a default")
    parser.add_argument(
        "--tasks", default="held-out", help=f"held-out, choosing, or some of {','.join(TASKS)}"
    )
    parser.add_argument("--shared", type=Path, default=tlkit.ROOT.parent / "shared", help="the real data")
    parser.add_argument("--cache", type=Path, default=tlkit.ROOT / "build/transfer", help="keeps the bases")
    parser.add_argument("--output", type=Path, help="keeps the runs and the reports")
    parser.add_argument("--without", action="append", choices=EXTRAS, default=[], help="saves its time")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="tasks at a time")
    args = parser.parse_args()

    if args.tasks in ("held-out", "choosing"):
        args.tasks = ",".join(name for name, t in TASKS.items() if t.held_out == (args.tasks == "held-out"))
    for name in set(args.tasks.split(",")) - set(TASKS):
        parser.error(f"there is no task {name}")
    return args


def main() -> None:
    """Prints a table, and ends with every ratio as one line of JSON."""
    args = arguments()
    names = args.tasks.split(",")
    extras = [extra for extra in EXTRAS if extra not in args.without]
    store = Store(args.shared.resolve(), args.cache.resolve())
    if args.output:
        args.output.mkdir(parents=True, exist_ok=True)

    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        output = Path(tempfile.mkdtemp(dir=args.output or scratch)).resolve()
        suite = Suite(store, output, args.settings, extras)
        for name, result in zip(names, pool.map(suite.run, [TASKS[name] for name in names]), strict=True):
            row = row_of(name, result)
            if not results:
                print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
            print("|", " | ".join(row.values()), "|", flush=True)
            results[name] = result
    print(json.dumps(results))


if __name__ == "__main__":
    main()

"""tl-verify beside the package `scores`, on a regular global grid.

Both score the model, persistence and climatology in four areas. tl-verify also computes spectra,
intervals and a report. The peer finds the forecasts on disk, and so does tl-verify in the cases of files. In
the others it runs the model, which is a tiny untrained one.
"""

import json
import math
from functools import partial
from pathlib import Path

import tlkit

from . import Bench, Trial, ours, require

PYTHON = tlkit.ROOT / "build" / "scores" / "bin" / "python"
SURFACE = ["2t", "2d", "msl", "tp"]
THRESHOLDS = {"tp": [0.0005, 0.002], "2t": [10.0]}
DATES = 8


def write_data(path: Path, shape: tuple[int, int], names: list[str]) -> None:
    """The points are the middles of their cells, so that a cell's area goes as its latitude's cosine."""
    import numpy as np
    import synthetic

    rows, columns = shape
    grid = synthetic.rings(90 - 180 * (np.arange(rows) + 0.5) / rows, [columns] * rows)
    grid.shape = [rows, columns]
    synthetic.write_dataset(path, grid, names, DATES)


def write_model(folder: Path, data: Path, members: int) -> None:
    """Leaves model.safetensors there."""
    folder.mkdir()
    settings = [f"global={data}", "graph.mesh_level=4", "model={channels: 16, heads: 2, layers: 1}"]
    words = [*settings, f"ensemble.members={min(members, 2)}", "train.steps=0"]
    (folder / tlkit.run("train", words, folder)["checkpoint"]).rename(folder / "model.safetensors")


def write_forecasts(folder: Path, words: list[str]) -> None:
    """A file for each start."""
    folder.mkdir()
    tlkit.run("forecast", [*words, "--output={date}.nc"], folder)


def compare(our_folder: Path, their_folder: Path | None) -> None:
    """Every score of the peer's must be among ours."""
    results = json.loads((our_folder / "verification" / "scores.json").read_text())
    keys = ("model", "area", "variable", "lead_hours", "threshold")
    rows = {tuple(map(row.get, keys)): row for row in results["scores"] + results["events"]}
    require(all(row["rmse"] > 0 for row in results["scores"]), "an error in every row")
    if not their_folder:
        return

    their_scores = json.loads((their_folder / "stdout").read_text())
    require(len(their_scores) > len(rows), "the peer's scores of every row")
    for *row, metric, value in their_scores:
        own = rows[tuple(row)][metric]
        agrees = (
            math.isclose(own, value, rel_tol=2e-3, abs_tol=2e-4) if own is not None else math.isnan(value)
        )
        require(agrees, f"{metric} of {row} to be {value}, and not {own}")


def verify(members: int, of_files: bool, bench: Bench) -> Trial:
    """The starts are the second date and those that follow it."""
    shape, levels = ((510, 1020), range(300, 901, 200)) if bench.large else ((46, 92), [500])
    names = SURFACE + [f"{parameter}_{level}" for parameter in "tuvqz" for level in levels]
    starts, steps = (1, 2) if bench.large and members > 1 else (3, 3)
    data = bench.once("global.zarr", partial(write_data, shape=shape, names=names))
    model = bench.once(f"model-{members}", partial(write_model, data=data, members=members))

    run = [f"{model}/model.safetensors", f"--steps={steps}", *[f"--members={members}"] * (members > 1)]
    last_start, last_date = (f"2020-01-{1 + n // 4:02}T{n % 4 * 6:02}" for n in (starts, starts + steps))
    forecasts = bench.once(
        f"forecasts-{members}",
        partial(write_forecasts, words=[*run, "--date=2020-01-01T06", f"--until={last_start}"]),
    )
    thresholds = ",".join(f"{name}={','.join(map(str, values))}" for name, values in THRESHOLDS.items())
    choices = [f"--variables={','.join(names)}", f"--thresholds={thresholds}"]
    scored = [f"--forecasts=model={forecasts}", f"global={data}"] if of_files else [*run, "--names=model"]
    settings = [f"split.validate=[2020-01-01, {last_date}]", f"threads={bench.threads}"]
    script = tlkit.ROOT / "bench" / "peer_scores.py"
    return Trial(
        input=f"{len(names)} variables, {shape[0] * shape[1]:,} points, {starts} x {steps} leads"
        + f", {members} members" * (members > 1),
        ours=ours("verify", *scored, *settings, *choices),
        theirs=[PYTHON, script, data, forecasts, json.dumps(THRESHOLDS), str(bench.threads)],
        peer="scores",
        check=compare,
    )


CASES = {
    "verify-single": partial(verify, 1, False),
    "verify-ensemble": partial(verify, 7, False),
    "verify-files-single": partial(verify, 1, True),
    "verify-files-ensemble": partial(verify, 7, True),
}

"""Compares tlkit with Anemoi on the published models, and on many releases' presets (`make bench-models`).

Anemoi's cases are kept in build/models, and made again only if their definition changes. For each:

    forecast   one step from the inference checkpoint, in standard deviations
    loss       the first loss of tl-warmstart from the training checkpoint, relative
    export     two steps of anemoi-inference with tl-export's file of that run, against tl-forecast's
"""

import argparse
import json
import logging
import math
import os
import re
import sqlite3  # noqa: F401 (for earthkit; after torch it finds too old a C++ library)
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from contextlib import chdir, redirect_stdout
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import published
import releases
import scipy.spatial
import sweep
import tlkit

SHARED = (tlkit.ROOT / os.environ.get("TL_TEST_DATA", "../shared")).resolve()
TOLERANCES = {"forecast": 2e-4, "loss": 1e-4, "export": 2e-4}
EXPORT_STEPS, LEAST_AGREEING = 2, 16
Row = dict[str, Any]


def unit_vectors(latitudes: Any, longitudes: Any) -> Any:
    lat, lon = np.radians(np.ravel(latitudes)), np.radians(np.ravel(longitudes))
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=1)


def read_forecast(path: Path, expected: Any) -> Any:
    """[step, point, variable] at the points that the case's model forecasts."""
    inside = expected["cutout_mask"] if "cutout_mask" in expected else slice(None)
    wanted = unit_vectors(expected["latitudes"], expected["longitudes"])[inside]
    with netCDF4.Dataset(path) as file:
        points = unit_vectors(file["latitude"][...], file["longitude"][...])
        fields = [np.ma.filled(file[name][...], np.nan) for name in expected["variables"]]
    distances, nearest = scipy.spatial.KDTree(points).query(wanted)
    if distances.max() > 1e-5:
        raise ValueError("the forecast lacks some of Anemoi's points")
    return np.stack([field.reshape(-1, len(points))[:, nearest] for field in fields], axis=-1)


def difference(found: Any, wanted: Any, stdev: Any) -> float:
    if not np.array_equal(np.isnan(found), np.isnan(wanted)):
        raise ValueError("the NaNs are at other points")
    return float(np.nanmax(np.abs(found - wanted) / stdev))


class Comparison:
    """Of one case and domain. The commands run in the case's folder. What they write goes to `scratch`."""

    def __init__(self, folder: Path, scratch: Path, inherits: bool, expected: Path) -> None:
        self.folder, self.scratch = folder, scratch
        self.case = json.loads((folder / "case.json").read_text())
        self.expected = np.load(expected)
        self.scratch.mkdir()
        domain = expected.stem.partition("-")[2]
        self.choice = ["--domain", domain] if domain else []
        self.settings = [] if inherits else self.case["settings"]
        # In the presets' data this is any field, and anemoi-inference would compute it by its name.
        self.renames = [] if inherits else ["variables.rename.cos_latitude=waves"]
        self.run: str | None = None

    def tl_forecast(self, words: list[str], steps: int) -> Any:
        output = self.scratch / "tlkit.nc"
        output.unlink(missing_ok=True)
        when = ["--date", str(self.expected["start"]), "--steps", str(steps)]
        tlkit.run("forecast", [*words, *when, "--output", str(output)], self.folder)
        return read_forecast(output, self.expected)

    def forecast(self) -> float:
        inside = self.expected["cutout_mask"] if "cutout_mask" in self.expected else slice(None)
        found = self.tl_forecast(["inference-last.ckpt", *self.settings, *self.choice], 1)
        return difference(found[0], self.expected["forecast"][inside], self.expected["stdev"])

    def loss(self) -> float:
        first, last = self.expected["loss_dates"]
        words = [
            f"split={{train: [{first}, {last}], validate: null}}",
            f"train={{steps: 1, batch: 1, rollout: {self.case['rollout']}, lr: 1e-3, warmup: 0}}",
            f"output={self.scratch}",
            *self.renames,
        ]
        result = tlkit.run("warmstart", ["last.ckpt", *self.settings, *self.choice, *words], self.folder)
        self.run = result["folder"]
        return abs(float(np.float32(result["loss"])) / float(self.expected["loss"]) - 1)

    def export(self) -> float:
        from anemoi.inference.config.run import RunConfiguration
        from anemoi.inference.runners import create_runner
        from noise import same_noise

        if not self.run:
            raise ValueError("there is no run to export")
        ours = self.tl_forecast([self.run], EXPORT_STEPS)
        checkpoint, output = self.scratch / "model.ckpt", self.scratch / "anemoi.nc"
        tlkit.run("export", [self.run, "--output", str(checkpoint)], self.folder)

        start = datetime.fromisoformat(str(self.expected["start"]))
        step = (datetime.fromisoformat(self.expected["loss_dates"][1]) - start) / self.case["rollout"]
        config = {
            "checkpoint": str(checkpoint),
            "date": start.isoformat(),
            "lead_time": EXPORT_STEPS * step // timedelta(hours=1),
            "device": "cpu",
            "write_initial_state": False,
            "allow_nans": True,
            "input": {"dataset": {"use_original_paths": True}},
            "output": {"netcdf": str(output)},
        }
        with chdir(self.folder), same_noise(start, 1, EXPORT_STEPS), redirect_stdout(sys.stderr):
            create_runner(RunConfiguration.load(config)).execute()
        return difference(read_forecast(output, self.expected), ours, self.expected["stdev"])


def attempt(measure: Callable[[], float]) -> float | str:
    """The difference, or why there is none."""
    try:
        return measure()
    except SystemExit as failure:
        return str(failure).strip().splitlines()[-1]
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def is_close(row: Row, key: str) -> bool:
    return isinstance(row[key], float) and row[key] <= TOLERANCES[key]


def worst(results: list[float | str]) -> float | str:
    return max(results, key=lambda result: result if isinstance(result, float) else math.inf)


def compare(case: releases.Case | None, folder: Path, inherits: bool, measures: list[str]) -> Row:
    row: Row = dict.fromkeys(measures, f"Anemoi made no case in {folder}")
    if case and releases.is_made(case, folder):
        with tempfile.TemporaryDirectory() as scratch:
            domains = [
                Comparison(folder, Path(scratch, path.stem), inherits, path)
                for path in folder.glob("expected*.npz")
            ]
            row = {key: worst([attempt(getattr(domain, key)) for domain in domains]) for key in measures}
    return {**row, "agrees": all(is_close(row, key) for key in measures)}


def slug(name: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", name.lower())


def measure(cases: Mapping[str, tuple[releases.Case | None, str]], folder: Path, options: Any) -> list[Row]:
    """Published models find their datasets by their own definitions, and presets are told where they are."""
    cases = {name: entry for name, entry in cases.items() if re.search(options.only, name)}
    releases.make({slug(name): case for name, (case, _) in cases.items() if case}, folder)

    rows = []
    for name, (case, note) in cases.items():
        row = compare(case, folder / slug(name), folder.name == "published", options.measures)
        versions = releases.versions(case.release) if case else {}
        rows.append({"name": name, "releases": versions, **row, "note": note})
        for key in options.measures:
            if not is_close(row, key):
                print(f"{name}: {key}: {row[key]}", file=sys.stderr)
    return rows


def cell(result: float | str) -> str:
    if isinstance(result, str):
        return "none"
    return f"{result:.0e}".replace("e-0", "e-") if result else "0"


def print_table(rows: list[Row], measures: list[str], title: str, last: str) -> None:
    print(f"| {title} | anemoi-models | {' | '.join(key.title() for key in measures)} | Agrees | {last} |")
    print("|---" * (len(measures) + 4) + "|")
    for row in rows:
        cells = [cell(row[key]) for key in measures]
        agrees = "Yes" if row["agrees"] else "No"
        print(
            f"| {' | '.join([row['name'], row['releases'].get('models', ''), *cells, agrees, row['note']])} |"
        )
    print(f"\n{sum(row['agrees'] for row in rows)} of {len(rows)} agree.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the names of cases")
    parser.add_argument("--measures", nargs="+", default=list(TOLERANCES), choices=list(TOLERANCES))
    parser.add_argument("--folder", type=Path, default=tlkit.ROOT / "build" / "models")
    parser.add_argument("--destine", type=Path, help="a checkout of DestinE's fork of anemoi-core")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)

    folder = options.folder.resolve()
    shop = published.Workshop(SHARED / "anemoi" / "public-configs", folder / "published", options.destine)
    if not shop.public.is_dir():
        sys.exit(f"there are no public configs in {shop.public}; set TL_TEST_DATA")
    models = {name: define(shop) for name, define in published.MODELS.items()}
    results = {
        "published": measure({name: (m.case, m.note) for name, m in models.items()}, shop.folder, options),
        "releases": measure(sweep.cases(), folder / "releases", options),
    }

    (folder / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    if options.json:
        print(json.dumps(results, indent=1))
    else:
        print_table(results["published"], options.measures, "Model", "What differs from its public config")
        print_table(results["releases"], options.measures, "Preset", "Options")
    enough = options.only or sum(row["agrees"] for row in results["published"]) >= LEAST_AGREEING
    sys.exit(0 if enough and all(row["agrees"] for row in results["releases"]) else "too few cases agree")


if __name__ == "__main__":
    main()

"""The datasets of the fixtures in tests/data/losses, which are made anew from their formula."""

import json
import sys
from pathlib import Path

import numpy as np
import zarr

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
import synthetic

VARIABLES = ["10u", "10v", "2t", "cos_latitude", "cp", "lsm", "msl", "q_100", "t_850", "tp", "z", "z_500"]


def write_dataset(path, grid):
    synthetic.write_dataset(path, grid, VARIABLES, 8)
    synthetic.describe_as_mars(path)


def write(folder):
    write_dataset(folder / "global.zarr", synthetic.octahedral(8))
    write_dataset(folder / "regional.zarr", synthetic.rotated_box(50, 3, 12, 14, 2))

    # The gaps of one variable move, and it also has values that equal its imputer's.
    write_dataset(folder / "gaps.zarr", synthetic.octahedral(8))
    data = zarr.open_group(str(folder / "gaps.zarr"))["data"]
    for date in range(len(data)):
        data[date, VARIABLES.index("q_100"), 0, 300:340] = 0
        data[date, VARIABLES.index("q_100"), 0, 30 * date : 30 * date + 100] = np.nan


def one_step(folder, expected):
    """The settings with which tlkit trains on the one sample that Anemoi has trained on."""
    first, last = expected["dates"]
    words = [f"global={folder}/{expected['globe']}", f"split.train=[{first},{last}]", "split.validate=null"]
    words += [f"domains.region.dataset={folder}/regional.zarr"] if expected["has_region"] else []
    return [*words, "train.steps=1", "train.batch=1", f"train.rollout={expected['rollout']}"]


def first_step(run):
    """The first value of each metric of a run."""
    found = {}
    for line in (Path(run) / "metrics.jsonl").read_text().splitlines():
        entry = json.loads(line)
        found.setdefault(entry["key"], entry["value"])
    return found | {"loss": found["train_multi_dataset_loss_step"]}

"""Writes what users store with a release into tests/data/NAME, for test_stored.py to open ever after.

    .test/bin/python tests/make_release.py format-1

Run it once, with the build of that release. The files are never written again.
"""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import netCDF4
import numpy as np

sys.path.insert(0, str(Path(__file__).parent / "commands"))
import nowcasts
import tl

# Checkpoints record the paths of their datasets, so the files are made in a folder that names nobody.
WORKSHOP = Path("/tmp/tlkit-release")
MODEL = [
    "model={channels: 8, heads: 2, layers: 1, learned_channels: 2}",
    "graph={mesh_level: 1, encoder_neighbours: 6}",
]
SPLIT = "split={train: [2001-01-01, 2001-01-03], validate: [2001-01-04, 2001-01-04]}"
REGION = "domains.alps.dataset=region.zarr"
START = "2001-01-04T06"


def run(command, *words):
    return tl.run(command, *words, build=tl.PLAIN)


def make_created_dataset():
    """By tl-dataset create, of a netCDF file that lacks its third date."""
    with netCDF4.Dataset("source.nc", "w") as file:
        axes = {
            "time": ([0, 6, 18, 24], "hours since 2001-01-01"),
            "latitude": ([50, 49, 48], "degrees_north"),
            "longitude": ([5, 6, 7, 8], "degrees_east"),
        }
        for name, (values, units) in axes.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", (name,))[:] = values
            file[name].units = units
        file.createVariable("t2m", "f4", tuple(axes))[:] = 270 + np.arange(48).reshape(4, 3, 4) / 4
        file["t2m"].units = "K"
    run("dataset", "create", "source.nc", "--output", "created.zarr")
    Path("source.nc").unlink()


def make_stopped_run(base):
    """A fine-tune that a signal stopped, with an average and adapters. Returns how it ends when resumed."""
    train = "train={steps: 400, batch: 1, lr: 1e-3, average: 0.9, lora_rank: 2, keep_last: 1}"
    process = tl.start("warmstart", base, REGION, SPLIT, train, "output=stopped", "--json", build=tl.PLAIN)
    tl.wait_for(
        lambda: any(path.stat().st_size > 2000 for path in Path().glob("stopped/[!.]*/metrics.jsonl"))
    )
    process.send_signal(signal.SIGTERM)
    stopped = json.loads(tl.finish(process)[0])
    assert not stopped["finished"]
    shutil.copytree(stopped["folder"], f"ended/{stopped['run_id']}")
    ended = run("train", "--resume", f"ended/{stopped['run_id']}")
    shutil.rmtree("ended")
    return {"stopped_at": stopped["step"], "loss": ended["loss"], "validation": ended["validation"]["loss"]}


def make_forecasts():
    """The numbers of each run's forecast."""
    for name in ("base", "stopped", "ensemble"):
        folder = next(Path(name).iterdir())
        members = ["--members", 2] if name == "ensemble" else []
        found = tl.forecast(folder, *members, date=START, steps=2, build=tl.PLAIN)
        np.savez_compressed(f"{name}.npz", **{key: found[key] for key in ("2t", "msl")})
    Path("forecast.nc").unlink()


def main():
    shutil.rmtree(WORKSHOP, ignore_errors=True)
    WORKSHOP.mkdir()
    os.chdir(WORKSHOP)
    os.environ["USER"] = "user"

    run("dataset", "simulate", ".", "--days", 4, "--grid", 4, "--rows", 7, "--columns", 8)
    make_created_dataset()

    train = "train={steps: 4, batch: 2, lr: 3e-3, keep_last: 2, checkpoint_every: 2}"
    base = run("train", "global=global.zarr", *MODEL, SPLIT, train, "output=base")["folder"]
    run("graph", base, REGION, "--output", "alps.graph")
    expected = make_stopped_run(base)
    members = ["ensemble.members=2", "train={steps: 2, batch: 1, keep_last: 1}"]
    run("warmstart", base, REGION, "graph.file=alps.graph", SPLIT, *members, "output=ensemble")
    make_forecasts()

    radar = nowcasts.write_radar(WORKSHOP / "radar.nc", rows=16, columns=16, frames=5)
    Path("nowcaster").mkdir()
    expected["nowcaster"] = nowcasts.train(WORKSHOP / "nowcaster", radar, "train.keep_last=1", steps=2)[
        "run_id"
    ]
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    shutil.copytree(WORKSHOP, tl.ROOT / "tests" / "data" / sys.argv[1])


if __name__ == "__main__":
    main()

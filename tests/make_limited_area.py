"""Rewrites tests/data/limited with Anemoi's trainer (`make fixtures`).

The model has the loss and the gradients of a three-step rollout on the data of tests/data/odd. Its output
mask is where it rains on the first date, which leaves holes in the region and takes in points outside it.
"""

import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bench"))
import releases
from make_ensembles import compress

DATA = Path(__file__).resolve().parent / "data"
RAIN = {"_target_": "anemoi.graphs.nodes.attributes.NonzeroAnemoiDatasetVariable", "variable": "tp"}
SETTINGS = {
    "config_validation": False,
    "model.num_channels": 8,
    "model.processor.num_layers": 1,
    "graph.nodes.hidden.node_builder.resolution": 3,
    "graph.attributes.nodes.wet": RAIN,
    "model.output_mask.datasets.data.attribute_name": "wet",
}


def main():
    data = {"globe": "../../odd/global.zarr", "region": "../../odd/regional.zarr"}
    case = releases.Case("0.19", "lam", settings=SETTINGS, rollout=3, gradients=True, **data)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(DATA / "odd", Path(scratch, "odd"))
        made = Path(scratch, "cases", "limited")
        if releases.make({"limited": case}, made.parent):
            sys.exit((made / "error.txt").read_text())
        (DATA / "limited").mkdir(exist_ok=True)
        compress(made / "last.ckpt", DATA / "limited" / "last.ckpt")
        shutil.copyfile(made / "expected.npz", DATA / "limited" / "expected.npz")


if __name__ == "__main__":
    main()

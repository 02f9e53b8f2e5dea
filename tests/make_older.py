"""Rewrites tests/data/older.tar.xz: one tiny checkpoint from each of several releases of Anemoi.

    .peer/bin/python tests/make_older.py FORK

FORK is a checkout of DestinE's multi-domain fork of anemoi-core, at its branch feature/stable.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bench"))
import published
import releases
import sweep
import synthetic

VARIABLES = ["10u", "2t", "cp", "lsm", "q_100", "t_850", "tp"]
GRIDS = {
    "globe": synthetic.octahedral(4),
    "region": synthetic.rotated_box(50, 3, 6, 7, 4),
    "other": synthetic.rotated_box(-20, 130, 5, 6, 4),
}
PATHS = {name: f"../data/{name}.zarr" for name in GRIDS}
INFERENCE, TRAINING = "inference-last.ckpt", "last.ckpt"
NARROW = {
    "model.num_channels": 4,
    **{f"model.trainable_parameters.{name}": 0 for name in ("hidden2hidden", "hidden2data")},
}


def mixed(release, preset):
    case, _ = sweep.mixed(release, preset)
    case.settings = NARROW | case.settings
    if preset in ("graph transformer", "GNN"):
        case.settings["graph.nodes.hidden.node_builder.resolution"] = 1
    case.globe, case.region = PATHS["globe"], PATHS["region"]
    return case


def numbered_norms():
    case = mixed("0.4", "graph transformer")
    case.release = published.NAMED_BY_N320
    case.settings.pop("model.bounding", None)  # Some of its bounds came later.
    return case


def multi_domain(fork):
    """The stretched preset with the fork's classes."""
    settings = published.destine_settings({"north": PATHS["region"], "south": PATHS["other"]}, PATHS["globe"])
    classes = {"encoder": "mapper.dynamic.{}ForwardMapper", "decoder": "mapper.dynamic.{}BackwardMapper"}
    for stage, name in {**classes, "processor": "processor.dynamic.{}Processor"}.items():
        settings[f"model.{stage}._target_"] = "anemoi.models.layers." + name.format("DynamicGraphTransformer")
        settings[f"model.{stage}.edge_dim"] = 3
    mesh = {"_target_": "anemoi.graphs.nodes.StretchedTriNodes", "global_resolution": 1, "lam_resolution": 3}
    mesh |= {"reference_node_name": "data", "mask_attr_name": "cutout", "margin_radius_km": 300}
    settings |= {
        "graph.nodes": {"hidden": {"node_builder": mesh}},  # The fork adds each domain's points.
        "model.model._target_": "anemoi.models.models.AnemoiMultiDomain",
        "model.node_dim": 4,
        "model.num_channels": 4,
        "dataloader.training.dataset": "${dataloader.datasets}",
        "training.loss_scaling": None,
    }
    sources = [str(fork / package / "src") for package in ("models", "training", "graphs")]
    places = {"globe": PATHS["globe"], "region": PATHS["region"]}
    return releases.Case("0.4", "stretched", [], settings, sources=sources, **places)


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    cases = {
        "0.4-graph_transformer": (numbered_norms(), INFERENCE),
        "0.6-ensemble": (mixed("0.6", "ensemble"), INFERENCE),
        "0.7-transformer": (mixed("0.7", "transformer"), INFERENCE),
        "0.10-lam": (mixed("0.10", "limited area"), TRAINING),
        "0.14-gnn": (mixed("0.14", "GNN"), INFERENCE),
        "0.16-stretched": (mixed("0.16", "stretched"), INFERENCE),
        "0.17-ensemble": (mixed("0.17", "ensemble"), INFERENCE),
        "multi_domain": (multi_domain(Path(sys.argv[1]).resolve()), INFERENCE),
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, grid in GRIDS.items():
            synthetic.write_dataset(folder / "data" / f"{name}.zarr", grid, VARIABLES, 7)
            synthetic.describe_as_mars(folder / "data" / f"{name}.zarr")
        if releases.make({name: case for name, (case, _) in cases.items()}, folder):
            sys.exit("".join(path.read_text() for path in folder.glob("*/error.txt")))

        with tarfile.open(Path(__file__).parent / "data" / "older.tar.xz", "w:xz") as archive:
            archive.add(folder / "data", "data", filter=anonymous)
            for name, (_, checkpoint) in cases.items():
                for pattern in (checkpoint, "case.json", "expected*.npz"):
                    for path in (folder / name).glob(pattern):
                        archive.add(path, path.relative_to(folder), filter=anonymous)


if __name__ == "__main__":
    main()

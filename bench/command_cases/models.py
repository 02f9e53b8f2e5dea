"""The commands that train, run, plan and convert a model on a graph."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tlkit

from command_cases import Bench, Trial, ours, require, theirs
from command_cases.model_inputs import (
    MODEL,
    OUTPUTS,
    START,
    describe,
    exported,
    global_data,
    grib_sample,
    model,
    stretched_data,
)

STEPS = 2
# In bf16, two forecasts differ by up to this share of a field's range, and two losses by this share.
TOLERANCE = 0.03
# conda's Python needs its own C++ library, and torch would load the system's first.
ANEMOI = {"ANEMOI_BASE_SEED": "1234", "LD_LIBRARY_PATH": os.path.join(sys.base_prefix, "lib")}
ONE_STEP = "train={steps: 1, batch: 1}"
# A production model, which neither of the limits below holds.
TOO_LARGE = ["model={channels: 1024, heads: 16, layers: 16}", "split={train: null, validate: null}"]


def machine(bench: Bench) -> list[str]:
    """Our fastest settings."""
    return [f"precision={'bf16' if tlkit.has_bf16() else 'fp32'}", f"threads={bench.threads}", "device=cpu"]


def result(folder: Path) -> Any:
    """What a command printed with --json."""
    return json.loads((folder / "stdout").read_text())


def netcdf_fields(path: Path) -> Iterator[Any]:
    import netCDF4

    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        for name in OUTPUTS:
            yield from file[name][:]


def grib_fields(path: Path) -> Iterator[Any]:
    """In the order of their steps, levels and names."""
    import eccodes

    with path.open("rb") as file:
        offsets = {}
        while message := eccodes.codes_grib_new_from_file(file, headers_only=True):
            label = tuple(eccodes.codes_get(message, key) for key in ("endStep", "shortName", "level"))
            offsets[label] = int(eccodes.codes_get(message, "offset"))
            eccodes.codes_release(message)
    with path.open("rb", buffering=0) as file:
        for label in sorted(offsets):
            file.seek(offsets[label])
            message = eccodes.codes_grib_new_from_file(file)
            yield eccodes.codes_get_values(message)
            eccodes.codes_release(message)


def forecast(bench: Bench, data: Any, name: str, output: dict[str, Any]) -> Trial:
    """Both tools start from Anemoi's checkpoint, and read the Zarr datasets that it names."""
    checkpoint = exported(bench, data)
    config = {
        "checkpoint": str(checkpoint),
        "date": START,
        "lead_time": 6 * STEPS,
        "device": "cpu",
        "precision": "bf16" if tlkit.has_bf16() else "32",
        "write_initial_state": False,
        "allow_nans": False,
        "input": {"dataset": {"use_original_paths": True}},
        "output": output,
    }

    def check(our_folder: Path, their_folder: Path | None) -> None:
        fields = netcdf_fields if name.endswith(".nc") else grib_fields
        if not their_folder:
            require(sum(1 for _ in fields(our_folder / name)) == STEPS * len(OUTPUTS), "all fields")
            return
        pairs = zip(fields(our_folder / name), fields(their_folder / name), strict=True)
        errors = [np.abs(found - expected).max() / np.ptp(expected) for found, expected in pairs]
        require(len(errors) == STEPS * len(OUTPUTS), "all fields")
        require(np.max(errors) < TOLERANCE, f"the same forecast, not one that is off by {np.max(errors):.2g}")

    words = [*data(bench), *machine(bench), "--date", START, "--steps", str(STEPS), "--output", name]
    return Trial(
        input=f"{describe(bench, data)}, {STEPS} steps",
        ours=ours("forecast", checkpoint, *words),
        theirs=theirs("anemoi-inference", "run", "config.yaml"),
        peer="anemoi-inference",
        check=check,
        before=lambda folder: (folder / "config.yaml").write_text(json.dumps(config)),
        variables=ANEMOI,
    )


def forecast_netcdf(bench: Bench) -> Trial:
    return forecast(bench, stretched_data, "forecast.nc", {"netcdf": "forecast.nc"})


def forecast_grib(bench: Bench) -> Trial:
    """Both pack 24 bits, without compression."""

    def write_template(path: Path) -> None:
        import eccodes

        message = grib_sample(bench)
        eccodes.codes_set(message, "bitsPerValue", 24)
        eccodes.codes_set_values(message, np.arange(float(eccodes.codes_get_size(message, "values"))))
        path.write_bytes(eccodes.codes_get_message(message))

    templates = [{"file": str(bench.once("template.grib", write_template))}]
    output = {"path": "forecast.grib", "templates": templates, "check_encoding": False, "split_output": False}
    return forecast(bench, global_data, "forecast.grib", {"grib": output})


def first_loss(folder: Path) -> float:
    return tlkit.values(folder / result(folder)["folder"], "train_multi_dataset_loss_step")[0]


def check_step(folder: Path, _: Path | None = None) -> None:
    require(result(folder)["step"] == 1 and np.isfinite(first_loss(folder)), "one step with a finite loss")


def warmstart(bench: Bench) -> Trial:
    """From Anemoi's checkpoint on its own graph, through one step, to a saved checkpoint."""
    checkpoint = exported(bench, global_data, training=True)

    def check(our_folder: Path, their_folder: Path | None) -> None:
        check_step(our_folder)
        if their_folder:
            expected = float((their_folder / "loss").read_text())
            require(abs(first_loss(our_folder) / expected - 1) < TOLERANCE, f"the loss {expected}")
            require(any(their_folder.rglob("last.ckpt")), "Anemoi's checkpoint")

    return Trial(
        input=f"{describe(bench, global_data)}, 1 step",
        ours=ours(
            "warmstart", checkpoint, *global_data(bench), *MODEL[1:], *machine(bench), ONE_STEP, "--json"
        ),
        theirs=theirs(
            "python", tlkit.ROOT / "bench" / "peer_step.py", checkpoint.with_name("model-anemoi.yaml")
        ),
        peer="anemoi-training",
        check=check,
        variables=ANEMOI,
    )


def train(bench: Bench) -> Trial:
    """From the datasets, through a new graph and one step, to a saved checkpoint."""
    return Trial(
        input=f"{describe(bench, stretched_data)}, a new graph, 1 step",
        ours=ours("train", *stretched_data(bench), *MODEL, *machine(bench), ONE_STEP, "--json"),
        check=check_step,
    )


def train_refused(bench: Bench) -> Trial:
    limit = f"train.memory_limit={'4GB' if bench.large else '1GB'}"
    return Trial(
        input=f"{describe(bench, stretched_data)}, too little memory",
        ours=ours("train", *stretched_data(bench), *TOO_LARGE, *machine(bench), limit),
        check=lambda folder, _: require("needs at least" in (folder / "stderr").read_text(), "a refusal"),
        status=1,
    )


def plan(bench: Bench) -> Trial:
    limit = f"train.memory_limit={'12GB' if bench.large else '4GB'}"
    return Trial(
        input=f"{describe(bench, stretched_data)}, with remedies",
        ours=ours("plan", *stretched_data(bench), *TOO_LARGE, "device=cuda", limit, "--json"),
        check=lambda folder, _: require(
            not result(folder)["fits"] and result(folder)["remedies"], "remedies"
        ),
    )


def export(bench: Bench) -> Trial:
    run = model(bench, stretched_data)

    def check(folder: Path, _: Path | None) -> None:
        read_back = tlkit.run("inspect", ["model.ckpt"], folder)
        require(read_back["parameters"] == result(folder)["parameters"], "a checkpoint that can be read")

    return Trial(
        input=describe(bench, stretched_data),
        ours=ours("export", run, "--output", "model.ckpt", "--json"),
        check=check,
    )


def check_variables(*folders: Path | None) -> None:
    for folder in filter(None, folders):
        require(all(name in (folder / "stdout").read_text() for name in OUTPUTS), "all variables")


def inspect_checkpoint(bench: Bench) -> Trial:
    """The peer reads only the metadata. tl-inspect also imports the graph and checks all checksums."""
    checkpoint = exported(bench, stretched_data)
    return Trial(
        input=describe(bench, stretched_data),
        ours=ours("inspect", checkpoint),
        theirs=theirs("anemoi-inference", "inspect", "--variables", checkpoint),
        peer="anemoi-inference",
        check=check_variables,
        variables=ANEMOI,
    )


def inspect_dataset(bench: Bench) -> Trial:
    path = stretched_data(bench)[1].partition("=")[2]
    return Trial(
        input=describe(bench, stretched_data),
        ours=ours("inspect", path),
        theirs=theirs("anemoi-datasets", "inspect", path),
        peer="anemoi-datasets",
        check=check_variables,
        variables=ANEMOI,
    )


CASES = {
    "forecast-netcdf": forecast_netcdf,
    "forecast-grib": forecast_grib,
    "warmstart": warmstart,
    "train-scratch": train,
    "train-refused": train_refused,
    "plan": plan,
    "export": export,
    "inspect-checkpoint": inspect_checkpoint,
    "inspect-dataset": inspect_dataset,
}

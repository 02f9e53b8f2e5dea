"""Fine-tunes with tlkit, exports, and has real Anemoi forecast and go on training (`make bench-export`).

Forecasts are compared with tl-forecast's in normalised units. Training is compared on one sample, so that
both see the same batches: the first loss shows the weights and the loss, and later ones the moments.
Anemoi's ensembles are given the noise that tlkit draws.
"""

import argparse
import json
import logging
import os
import shlex
import shutil
import sqlite3  # noqa: F401 (for earthkit; after torch it finds too old a C++ library)
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import eccodes
import netCDF4
import numpy as np
import pytorch_lightning as pl
import synthetic
import tlkit
import zarr
from anemoi.datasets import open_dataset
from anemoi.inference.config.run import RunConfiguration
from anemoi.inference.runners import create_runner
from anemoi.training.train.train import AnemoiTrainer
from earthkit.data import from_source
from hydra import compose, initialize_config_dir
from noise import same_noise

SHARED = (tlkit.ROOT / os.environ.get("TL_TEST_DATA", "../shared")).resolve()
FIXTURES, REFERENCE = tlkit.ROOT / "tests" / "data", SHARED / "anemoi"
STEPS, TOLERANCE = 3, 1e-4
QUIET = ["diagnostics.enable_progress_bar=false", "diagnostics.enable_checkpointing=false"]
# From before a trainer in this process sets its port. conda's Python needs its own C++ library, and torch
# would load the system's first.
ENVIRONMENT = {**os.environ, "ANEMOI_BASE_SEED": "1234", "LD_LIBRARY_PATH": str(Path(sys.base_prefix, "lib"))}
Fields = dict[str, synthetic.Array]


@dataclass
class Case:
    """What tl-warmstart gets, or tl-train if there is no base."""

    base: Path | None
    settings: list[str]
    choice: list[str] = field(default_factory=list)
    trains: bool = True
    moments: bool = (
        True  # all tensors have them; where one has none, the two correct AdamW's bias differently
    )
    cutout: tuple[Path, Path] | None = (
        None  # whole datasets, for the masks of anemoi-inference's input "cutout"
    )
    grib: bool = False  # that input gets them as GRIB files
    opens: bool = True  # anemoi-datasets finds all inputs in the datasets that the checkpoint names
    hidden: Path | None = None  # a folder of datasets that is away while tl-export runs
    commands: bool = False  # also through Anemoi's own commands, which take long to start
    limited: bool = False  # Anemoi also writes values outside the output mask, which are no forecasts


def cases(folder: Path) -> dict[str, Case]:
    stretched = [
        f"global={folder}/reference/global.zarr",
        f"domains.r.dataset={folder}/reference/regional.zarr",
    ]
    real = (SHARED / "era5-base" / "north-america.zarr", SHARED / "era5-base" / "global.zarr")
    era5 = [f"global={real[1]}", f"domains.r.dataset={real[0]}"]
    new = [*stretched, "domains.r={thinning: 2, mesh_level: 3}", "graph.mesh_level=1"]
    whole = (folder / "reference" / "regional.zarr", folder / "reference" / "global.zarr")
    odd = [f"global={folder}/odd/global.zarr", f"domains.r.dataset={folder}/odd/regional.zarr"]
    globe = [odd[0], "variables.rename.insolation=sun"]
    small = ["model={channels: 16, heads: 2, layers: 2}", "graph.mesh_level=1"]
    planet = [*small, f"global={folder}/global.zarr", f"domains.r.dataset={folder}/region.zarr"]
    waves = [*small, f"global={folder}/waves.zarr", f"domains.a.dataset={folder}/a.zarr"]
    edits = ["variables={rename: {2t: t2m}, drop: [10v], diagnostic: [msl]}", "loss.weights={t_850: 3}"]
    regions = [{"dataset": str(whole[0]), "trim_edge": 6}, {"dataset": str(whole[0]), "thinning": 2}]
    nested = {
        "cutout": [*regions, str(whole[1])],
        "adjust": "all",
        "rename": {"10u": "10v", "10v": "10u"},
        "rescale": {"msl": {"scale": 0.01, "offset": 0}},
    }
    spectral = "loss.parts={spectral_crps: {weight: 0.1, lowpass: true}, mae: {points: region}}"
    parts = ["loss={function: amse, tendency: stdev}", "variables.drop=[t_250]"]
    parts += ["loss.parts.logcosh={variables: [t_500], targets: [t_250], weight: 2}"]
    return {
        "2025-02": Case(REFERENCE / "2025-02" / "last.ckpt", new, cutout=whole, commands=True),
        "2026-08": Case(REFERENCE / "2026-08" / "inference-last.ckpt", new, cutout=whole, commands=True),
        "ERA5": Case(SHARED / "era5-base" / "last.ckpt", era5, cutout=real, grib=True),
        "transformer": Case(REFERENCE / "2026-08-transformer" / "inference-last.ckpt", stretched),
        "ensemble": Case(REFERENCE / "2026-08-ensemble" / "inference-last.ckpt", new, cutout=whole),
        "new ensemble": Case(
            REFERENCE / "2026-08-transformer" / "inference-last.ckpt",
            [*stretched, "ensemble={members: 3, truncation: o8}"],
        ),
        "noise matrix": Case(
            REFERENCE / "2026-08-ensemble" / "inference-last.ckpt", [*new, "ensemble.noise_grid=o2"]
        ),
        # Anemoi trains one weight where tlkit trains two, so only the first loss is the same.
        "reference input": Case(REFERENCE / "releases" / "0.8-ens" / "last.ckpt", stretched, moments=False),
        "truncated input": Case(
            REFERENCE / "releases" / "0.8-ens_truncated" / "last.ckpt", stretched, trains=False
        ),
        "injected noise": Case(
            FIXTURES / "ensembles" / "injected" / "inference-last.ckpt", globe, trains=False
        ),
        "no noise": Case(FIXTURES / "ensembles" / "noiseless" / "inference-last.ckpt", globe, moments=False),
        "eps": Case(REFERENCE / "releases" / "0.5-eps" / "last.ckpt", stretched),
        "limited area": Case(
            REFERENCE / "releases" / "0.8-lam_rollout" / "last.ckpt", stretched, limited=True
        ),
        "rim": Case(None, [*planet, "graph.limited_area=true", "domains.r.rim=2"], limited=True),
        "definition": Case(None, [*small, f"global={json.dumps(nested)}"], hidden=folder / "reference"),
        "inherited trim": Case(
            REFERENCE / "releases" / "0.19-trim_edge" / "last.ckpt", stretched, hidden=folder / "reference"
        ),
        "edited variables": Case(REFERENCE / "2025-02" / "last.ckpt", [*stretched, *edits]),
        "bounds, cut-off": Case(
            FIXTURES / "odd" / "last.ckpt", [*odd, "domains.r.thinning=1", "variables.rename.insolation=sun"]
        ),
        "imputers, norms": Case(FIXTURES / "aifs" / "last.ckpt", [f"global={folder}/aifs/global.zarr"]),
        "scratch": Case(None, [*planet, "model={learned_channels: 0, qk_norm: true, input_times: 1}"]),
        "gated, huber": Case(FIXTURES / "gated" / "inference-last.ckpt", globe),
        "silu, mae": Case(FIXTURES / "silu" / "inference-last.ckpt", globe),
        "gnn": Case(FIXTURES / "gnn" / "inference-last.ckpt", globe),
        "gnn mappers": Case(FIXTURES / "mixed" / "inference-last.ckpt", globe),
        "new gnn": Case(None, [*planet, "model={processor: gnn, edge_pre_mlp: true}"]),
        "swiglu, rmse": Case(None, [*planet, "model={mlp: swiglu, norm: rms_norm}", "loss.function=rmse"]),
        "amse, targets": Case(None, [*waves[:-1], *parts]),
        "spectral crps": Case(REFERENCE / "2026-08-ensemble" / "inference-last.ckpt", [*new, spectral]),
        "error scales": Case(None, [*planet, "domains.r.error_scales.tp=5"]),
        "added forcings": Case(None, [*planet, "variables.add=[cos_julian_day]"], trains=False),
        "level weights": Case(None, [*waves, "loss.weights={t_500: 7}"]),
        "frozen": Case(None, [*waves, "train.freeze=[encoder]"], moments=False),
        "two domains": Case(None, [*waves, f"domains.b.dataset={folder}/b.zarr"], ["--domain", "b"]),
        "masked": Case(
            None,
            [*waves, f"domains.b.dataset={folder}/less.zarr"],
            ["--domain", "b"],
            trains=False,
            cutout=(folder / "nan.zarr", folder / "waves.zarr"),
            opens=False,
        ),
        "gaps": Case(None, [*small, f"global={folder}/gaps.zarr", "data.missing_inputs=mean"], trains=False),
    }


def copy_with_real_sun(source: Path, target: Path) -> None:
    """anemoi-inference computes insolation, and that of the reference data is a simpler formula's."""
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    for path in [target, *target.iterdir()]:
        path.chmod(0o755)
    root = zarr.open_group(str(target), mode="r+")
    places = {name: root[name][:] for name in ("latitudes", "longitudes")}
    for index, date in enumerate(root["dates"][:].tolist()):
        (sun,) = from_source("forcings", **places, date=date, param="insolation")
        root["data"][index, root.attrs["variables"].index("insolation"), 0] = sun.to_numpy()


def write_data(folder: Path) -> None:
    for name in ("global.zarr", "regional.zarr"):
        copy_with_real_sun(REFERENCE / "data" / name, folder / "reference" / name)
    for name in ("odd/global.zarr", "odd/regional.zarr", "aifs/global.zarr"):
        shutil.copytree(FIXTURES / name, folder / name)
        synthetic.list_variables(folder / name)
    tlkit.run("dataset", ["simulate", ".", "--days=3", "--grid=6", "--rows=9", "--columns=11"], folder)
    names = ["2t", "t_850", "t_500", "t_250", "tp", "lsm"]
    grids = {
        "waves": synthetic.octahedral(24),
        "gaps": synthetic.octahedral(8),
        "a": synthetic.rotated_box(50, 0, 9, 11, 4),
        "b": synthetic.rotated_box(-20, 130, 12, 9, 3),
    }
    grids["less"] = grids["nan"] = grids["b"]
    grids["a"].longitudes = (grids["a"].longitudes + 180) % 360 - 180
    for name, grid in grids.items():
        synthetic.write_dataset(folder / f"{name}.zarr", grid, names[name == "less" :], 10)
        synthetic.list_variables(folder / f"{name}.zarr")
        values = zarr.open_group(str(folder / f"{name}.zarr"))["data"]
        values[:, -1] = np.repeat(values[:1, -1], len(values), axis=0)  # lsm stays
    zarr.open_group(str(folder / "nan.zarr"))["data"][:, 0] = np.nan
    zarr.open_group(str(folder / "gaps.zarr"))["data"][:2, 0, 0, 40:90] = np.nan


def as_grib(source: Path, folder: Path) -> str:
    """The first two dates of an ERA5 dataset on a regular grid, without loss."""
    dataset, target = open_dataset(str(source)), folder / f"{source.stem}.grib"
    (rows, columns), latitudes, longitudes = dataset.field_shape, dataset.latitudes, dataset.longitudes
    keys = {
        "Nj": rows,
        "Ni": columns,
        "latitudeOfFirstGridPointInDegrees": latitudes[0],
        "latitudeOfLastGridPointInDegrees": latitudes[-1],
        "longitudeOfFirstGridPointInDegrees": longitudes[0],
        "longitudeOfLastGridPointInDegrees": longitudes[-1],
        "iDirectionIncrementInDegrees": longitudes[1] - longitudes[0],
        "jDirectionIncrementInDegrees": latitudes[0] - latitudes[columns],
        "packingType": "grid_ieee",
    }
    fields: dict[str, tuple[str, dict[str, Any]]] = {
        "msl": ("sfc", {"shortName": "msl"}),
        "vo_850": ("pl", {"shortName": "vo", "level": 850}),
    }
    with target.open("wb") as file:
        for index, date in enumerate(dataset.dates[:2].tolist()):
            for name, (levels, own) in fields.items():
                message = eccodes.codes_grib_new_from_samples(f"regular_ll_{levels}_grib2")
                when = {"dataDate": int(f"{date:%Y%m%d}"), "dataTime": 100 * date.hour}
                for key, value in {**keys, **own, **when}.items():
                    eccodes.codes_set(message, key, value)
                eccodes.codes_set_values(
                    message, dataset[index][dataset.name_to_index[name], 0].astype(float)
                )
                eccodes.codes_write(message, file)
                eccodes.codes_release(message)
    return str(target)


def read_forecast(path: Path, names: list[str]) -> Fields:
    with netCDF4.Dataset(path) as file:
        return {name: np.ma.filled(file[name][...], np.nan).astype(np.float64) for name in names}


def difference(found: Fields, expected: Fields, scales: dict[str, float]) -> float:
    """Infinite unless both have NaN at the same places."""
    largest = 0.0
    for name, values in expected.items():
        if found[name].shape != values.shape or not np.array_equal(np.isnan(found[name]), np.isnan(values)):
            return float("inf")
        largest = max(largest, float(np.nanmax(np.abs(found[name] - values))) * scales[name])
    return largest


def anemoi(words: list[str], folder: Path) -> None:
    line = [str(Path(sys.executable).with_name(words[0])), *words[1:]]
    done = subprocess.run(line, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{words[0]} failed:\n{done.stderr[-3000:]}")


def export(case: Case, words: list[str], folder: Path) -> Any:
    away = case.hidden and case.hidden.rename(case.hidden.with_name("away"))
    exported = tlkit.run("export", words, folder)
    if away and case.hidden:
        away.rename(case.hidden)
    return exported


def compare_forecasts(case: Case, run: str, folder: Path, start: datetime) -> dict[str, float]:
    """With the datasets that the checkpoint names and, for a cutout, with its masks on whole datasets."""
    exported = export(case, [run, *case.choice, "--output", "model.ckpt"], folder)
    words = [run, *case.choice, "--date", start.isoformat(), "--steps", str(STEPS), "--output", "tlkit.nc"]
    tlkit.run("forecast", words, folder)
    variables = [v for v in description(run)["model"]["variables"] if v["role"] != "forcing"]
    scales = {v["name"]: abs(v["mul"]) for v in variables}
    expected = read_forecast(folder / "tlkit.nc", list(scales))
    config = {
        "checkpoint": str(folder / exported["output"]),
        "date": start.isoformat(),
        "lead_time": 6 * STEPS,
        "device": "cpu",
        "write_initial_state": False,
    }
    inputs: dict[str, Any] = {"runner": {"dataset": {"use_original_paths": True}}} if case.opens else {}
    if case.cutout:
        regional, globe = (
            {"grib": as_grib(path, folder)} if case.grib else {"dataset": {"dataset": str(path)}}
            for path in case.cutout
        )
        inputs["cutout"] = {
            "cutout": [{"lam_0": {**regional, "mask": "source0/thinning_mask"}}, {"global": globe}]
        }
    result = {}
    if case.commands:
        inputs["command"] = inputs["runner"]
    for name, source in inputs.items():
        output = folder / f"{name}.nc"
        config |= {"input": source, "output": {"netcdf": str(output)}}
        if name == "command":
            (folder / "inference.yaml").write_text(json.dumps(config))
            anemoi(["anemoi-inference", "run", "inference.yaml"], folder)
        else:
            with same_noise(start, 1, STEPS):
                create_runner(RunConfiguration.load(config)).execute()
        found = read_forecast(output, list(scales))
        if case.limited:
            found = {key: np.where(np.isnan(expected[key]), np.nan, values) for key, values in found.items()}
        result[name] = difference(found, expected, scales)
    return result


def description(checkpoint: str) -> Any:
    with open(checkpoint, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return json.loads(header["__metadata__"]["tlkit"])


class Losses(pl.Callback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.values: list[float] = []

    def on_train_batch_end(self, _trainer: Any, _module: Any, outputs: Any, *_: Any) -> None:
        self.values.append(float(outputs["loss"]))


def compare_training(case: Case, run: str, folder: Path, period: list[datetime]) -> dict[str, float]:
    settings = [
        *case.choice,
        f"split={{train: [{period[0].isoformat()}, {period[1].isoformat()}], validate: null}}",
        "train={steps: 4, batch: 1, rollout: 2, lr: 2e-3, warmup: 0}",
    ]
    ours = tlkit.run("warmstart", [run, *settings, "train.keep_moments=true"], folder)
    expected = np.array(tlkit.values(folder / ours["folder"], "train_multi_dataset_loss_step"))
    exported = export(case, [run, *settings, "--training", "--output", "more.ckpt"], folder)
    result = {}
    weights = ["training.load_weights_only=true"]
    for mode, overrides in {
        "resumed": [],
        "weights only": weights,
        "transfer": [*weights, "training.transfer_learning=true"],
    }.items():
        with initialize_config_dir(str(folder), version_base=None):
            trainer = AnemoiTrainer(compose(Path(exported["config"]).name, [*overrides, *QUIET]))
        trainer.callbacks.append(losses := Losses())
        with same_noise(period[1] - timedelta(hours=12), len(expected), 2):
            trainer.train()
        errors = np.abs(np.array(losses.values) / expected - 1)
        result[f"{mode}: first loss"] = float(errors[0])
        if mode == "resumed" and case.moments:
            result[f"{mode}: all {len(errors)}"] = float(errors.max())
    if case.commands:
        anemoi(
            [
                *shlex.split(exported["command"]),
                "system.output.root=command",
                "dataloader.limit_batches.validation=1",
            ],
            folder,
        )
        (last,) = (folder / "command").rglob("last.ckpt")
        if tlkit.run("inspect", [str(last)], folder)["step"] != len(expected):
            sys.exit("anemoi-training did not take all its steps")
        anemoi(["anemoi-graphs", "describe", exported["graph"]], folder)
    return result


def measure(case: Case, folder: Path) -> dict[str, float]:
    words = [*case.settings, "split={train: null, validate: null}", "train={steps: 6, batch: 1, lr: 3e-3}"]
    trained = tlkit.run(
        "warmstart" if case.base else "train", [*map(str, filter(None, [case.base])), *words], folder
    )
    run = str(folder / trained["checkpoint"])
    stored = description(run)
    dates = open_dataset(stored["recipe"]["global"]).dates.tolist()
    start = dates[stored["model"]["input_times"] - 1]
    result = compare_forecasts(case, run, folder, start)
    if case.trains:
        result |= compare_training(case, run, folder, [dates[0], start + timedelta(hours=12)])
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="the names of cases; by default all")
    chosen = parser.parse_args().cases
    logging.disable(logging.WARNING)
    os.environ["ANEMOI_BASE_SEED"] = "1234"
    worst = 0.0
    with tempfile.TemporaryDirectory() as data:
        write_data(Path(data))
        for name, case in cases(Path(data)).items():
            if chosen and name not in chosen:
                continue
            with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
                result = measure(case, Path(folder))
            print(f"{name:18}", "; ".join(f"{key} {value:.1e}" for key, value in result.items()), flush=True)
            worst = max(worst, *np.nan_to_num(list(result.values()), nan=np.inf))
    sys.exit(f"a difference is over {TOLERANCE}" if worst > TOLERANCE else 0)


if __name__ == "__main__":
    main()

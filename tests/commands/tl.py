"""Runs the commands as a user would, and reads what they write with other people's libraries."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import warm
import zarr
from safetensors import safe_open

ROOT = Path(__file__).resolve().parents[2]
PLAIN, SANITIZED = ROOT / "build" / "bin", ROOT / "build" / "bin-sanitized"
MPIRUN = ROOT / ".env" / "bin" / "mpirun"
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
}
ODD = ROOT / "tests" / "data" / "odd"


def reference_folder():
    """The folder of the reference data, or None if TL_TEST_DATA is not set and ../shared lacks the data."""
    named = os.environ.get("TL_TEST_DATA")
    folder = (ROOT / (named or "../shared")).resolve()
    if (folder / "anemoi").is_dir():
        return folder
    if named:
        fault = "has no folder anemoi" if folder.is_dir() else "is no folder"
        raise pytest.UsageError(f"TL_TEST_DATA is '{named}', which {fault}; name the reference data")
    return None


def shared(path):
    """A path in the reference data. Skips the test without any such data, and fails it without the path."""
    folder = reference_folder()
    if not folder:
        pytest.skip("no reference data: set TL_TEST_DATA")
    if not (folder / path).exists():
        pytest.fail(f"the reference data lacks {folder / path}")
    return folder / path


def environment():
    """A finding of the sanitizers makes the status 99."""
    inherited = {
        k: v
        for k, v in os.environ.items()
        if not k.startswith(("MLFLOW_", "AWS_")) and "proxy" not in k.lower()
    }
    ours = {
        "HOME": os.getcwd(),
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        # This is no address, so a test that names no S3 server of its own fails before any request.
        "AWS_ENDPOINT_URL": "none",
        "ASAN_OPTIONS": "exitcode=99",
        "UBSAN_OPTIONS": "exitcode=99",
    }
    ours["LSAN_OPTIONS"] = f"suppressions='{ROOT}/tests/leaks.txt':print_suppressions=0"
    return inherited | ours


def start(command, *words, build=SANITIZED, env=None, ranks=1, launcher=(), **options):
    """Commands run under the sanitizers unless a test needs speed."""
    ours = environment()
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    if ranks > 1 or launcher:
        # MPI keeps memory of its own to the end, and its hooks on mmap clash with those of ASan.
        ours.update(MPI_ENVIRONMENT, OMPI_MCA_memory="^patcher", ASAN_OPTIONS="exitcode=99:detect_leaks=0")
        launcher = launcher or [MPIRUN, "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
    arguments = [*launcher, build / f"tl-{command}", *map(str, words)]
    return subprocess.Popen(arguments, env=ours | (env or {}), text=True, **options)


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


# conftest.py clears this for the tests that are marked `cold`.
may_fork = True


def complete(command, words, status, build=SANITIZED, **options):
    """The output and the log. A plain call is a fork, which saves the loading of libtorch."""
    if options.keys() - {"cwd"} or not may_fork or build not in (PLAIN, SANITIZED):
        return finish(start(command, *words, build=build, **options), status)
    done = warm.run([build / f"tl-{command}", *map(str, words)], environment(), **options)
    assert done.returncode == status, done.stderr
    return done.stdout, done.stderr


def run(command, *words, **options):
    """The command's JSON, with its standard error under "log"."""
    out, err = complete(command, [*words, "--json"], 0, **options)
    return {**json.loads(out), "log": err}


def refused(command, *words, status=1, **options):
    """The one message of a command that fails, and that leaves nothing in the folder of runs."""
    before = set(Path().glob("runs/*"))
    out, err = complete(command, words, status, **options)
    messages = [line for line in err.splitlines() if line.startswith(f"tl-{command}: ")]
    assert len(messages) == 1, err
    assert not out or (command == "inspect" and "\nobstacles:\n" in out)
    assert set(Path().glob("runs/*")) == before
    return messages[0]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def tensors(path, prefix=""):
    with safe_open(path, "np") as file:
        return {name: file.get_tensor(name) for name in file.keys() if name.startswith(prefix)}  # noqa: SIM118


def same_tensors(one, other, prefix=""):
    a, b = tensors(one, prefix), tensors(other, prefix)
    return len(a) > 0 and a.keys() == b.keys() and all(a[name].tobytes() == b[name].tobytes() for name in a)


def rows(folder):
    return [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]


def curve(folder, key="train_multi_dataset_loss_step"):
    return [(row["step"], row["value"]) for row in rows(folder) if row["key"] == key]


def forecast(checkpoint, *words, date, steps=1, **options):
    run(
        "forecast", checkpoint, *words, "--date", date, "--steps", steps, "--output", "forecast.nc", **options
    )
    with netCDF4.Dataset("forecast.nc") as file:
        return {name: np.asarray(variable[...]) for name, variable in file.variables.items()}


def copy_dataset(source, name):
    """A copy that can be changed."""
    shutil.copytree(source, name, copy_function=shutil.copyfile)
    for folder in [Path(name), *Path(name).iterdir()]:
        folder.chmod(0o755)
    return zarr.open_group(name, mode="r+")


def select(source, name, dates=slice(None), variables=slice(None), points=slice(None), **layout):
    """A copy with some dates, variables or points, in the given order. `layout` is that of the data array."""
    old, new = zarr.open_group(str(source), mode="r"), zarr.open_group(name, mode="w")
    data = old["data"][:][dates][:, variables][..., points]
    new.array("data", data, **{"chunks": (1, *data.shape[1:]), **layout})
    new.array("dates", old["dates"][:][dates])
    for key in ("latitudes", "longitudes"):
        new.array(key, old[key][:][points])
    for key in ("mean", "stdev", "minimum", "maximum"):
        new.array(key, old[key][:][variables])
    new.attrs.update({**old.attrs, "variables": np.array(old.attrs["variables"])[variables].tolist()})
    return new

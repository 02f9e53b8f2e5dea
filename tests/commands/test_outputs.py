"""What the commands that write may replace, and what they leave behind when they are stopped."""

import hashlib
import os
import resource
import shutil
import signal
import stat
import zipfile
import zlib
from pathlib import Path
from xml.etree import ElementTree

import netCDF4
import nowcasts
import pytest
import tl
import weather
import xarray as xr
import yaml
from safetensors.numpy import save_file

pytestmark = pytest.mark.xdist_group("outputs")
PLAIN = {"build": tl.PLAIN}
NBODY = ["dataset", "nbody", "--runs=2", "--size=16"]
SIMULATE = ["dataset", "simulate", "--days=1", "--grid=2", "--rows=3", "--columns=3"]


@pytest.fixture(scope="module")
def run(tmp_path_factory, small):
    return Path(
        tl.run("train", *small, "train.steps=1", **PLAIN, cwd=tmp_path_factory.mktemp("run"))["folder"]
    )


@pytest.fixture(scope="module")
def commands(run):
    """By name: the words of a command, and the files that it writes."""
    nowcast = [
        "nowcast",
        nowcasts.STORED,
        "--input",
        nowcasts.STORED_RADAR,
        "--members=1",
        "--sampler-steps=1",
    ]
    return {
        "netcdf": (["forecast", run, "--date=latest", "--output=x.nc"], ["x.nc"]),
        "grib": (["forecast", run, "--date=latest", "--output=x.grib2"], ["x.grib2"]),
        "nowcast": ([*nowcast, "--output=x.nc"], ["x.nc", "x.png", "x.gif"]),
        "export": (
            ["export", run, "--training", "--output=x.ckpt"],
            ["x.ckpt", "x-graph.pt", "x-cutout.npz", "x-anemoi.yaml"],
        ),
        "graph": (["graph", run, "--output=x.safetensors", "--draw=x.png"], ["x.safetensors", "x.png"]),
        "svg": (["graph", run, "--output=x.svg"], ["x.svg"]),
        "verify": (
            ["verify", run, "--steps=1", "--variables=msl", "--output=x.html"],
            ["x.html", "x.csv", "x.json"],
        ),
        "nbody": ([*NBODY, "--output=x.nc"], ["x.nc"]),
    }


NAMES = ["netcdf", "grib", "nowcast", "export", "graph", "svg", "verify", "nbody"]


def files(folder="."):
    """All that is there, hidden or not."""
    return {str(p): p.is_file() and hashlib.sha256(p.read_bytes()).digest() for p in Path(folder).rglob("*")}


def keeps_all(*words, status=1):
    before = files()
    message = tl.refused(*words, status=status, **PLAIN)
    assert files() == before
    return message


def edit(path):
    """As a user would, with a tool for the format."""
    if path.endswith(".nc"):
        with netCDF4.Dataset(path, "r+") as file:
            file.comment = "checked"
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path, "a") as file:
            file.writestr("archive/notes.txt", "checked")
    elif path.endswith(".png"):
        data, text = Path(path).read_bytes(), b"tEXtTitle\0mine"
        chunk = (len(text) - 4).to_bytes(4) + text + zlib.crc32(text).to_bytes(4)
        Path(path).write_bytes(data[:33] + chunk + data[33:])
    elif path.endswith(".gif"):
        data, first_colour = Path(path).read_bytes(), 13
        Path(path).write_bytes(data[:first_colour] + b"\0" + data[first_colour + 1 :])
    elif path.endswith(".safetensors"):
        save_file(tl.tensors(path), path, {"note": "checked"})
    elif path.endswith(".grib2"):
        Path(path).write_bytes(Path(path).read_bytes() + b"GRIB")
    else:
        text = Path(path).read_text()
        Path(path).write_text(
            "2".join(text.rsplit("1", 1)) if path.endswith(".csv") else text.replace("1", "2", 1)
        )


@pytest.mark.parametrize("name", NAMES)
def test_a_command_replaces_only_its_own_unchanged_output(commands, name):
    words, outputs = commands[name]
    tl.run(*words, **PLAIN)
    assert sorted(files()) == sorted(outputs)
    first = Path(outputs[0]).stat().st_ino
    tl.run(*words)
    assert Path(outputs[0]).stat().st_ino != first

    for output in outputs:
        written = Path(output).read_bytes()
        edit(output)
        message = keeps_all(*words)
        assert f"{output} exists and is not" in message and "--overwrite" in message
        Path(output).write_bytes(written)

    Path(outputs[0]).chmod(0o444)
    assert "read-only" in keeps_all(*words)
    Path(outputs[-1]).unlink()
    Path(outputs[-1]).write_text("mine")
    tl.run(*words, "--overwrite", **PLAIN)
    assert Path(outputs[-1]).read_bytes() != b"mine" and sorted(files()) == sorted(outputs)


def test_files_beside_the_named_one_are_kept(commands):
    for name, beside in [("verify", "x.csv"), ("verify", "x.json"), ("nowcast", "x.png")]:
        Path(beside).write_text("mine")
        assert beside in keeps_all(*commands[name][0])
        Path(beside).unlink()


def test_a_seal_leaves_a_file_readable(commands):
    for name in ("export", "graph", "svg"):
        tl.run(*commands[name][0], **PLAIN)
    assert yaml.safe_load(Path("x-anemoi.yaml").read_text())["config_validation"]
    assert ElementTree.parse("x.svg").getroot().tag.endswith("svg")
    rest, types = Path("x.png").read_bytes()[8:], []
    while rest:
        end = 8 + int.from_bytes(rest[:4])
        assert zlib.crc32(rest[4:end]) == int.from_bytes(rest[end : end + 4])
        types.append(rest[4:8])
        rest = rest[end + 4 :]
    assert types[-3:] == [b"IDAT", b"tEXt", b"IEND"] and types.count(b"IEND") == 1


def test_the_output_of_another_command_or_program_is_kept(commands, run):
    tl.run(*commands["nowcast"][0], **PLAIN)
    assert "not a forecast" in keeps_all(*commands["netcdf"][0])
    assert "not a simulation" in keeps_all(*commands["nbody"][0])
    assert "not a picture" in keeps_all(*commands["graph"][0])

    tl.run(*commands["netcdf"][0], "--overwrite", **PLAIN)
    xr.load_dataset("x.nc")[["msl"]].to_netcdf("pressure.nc")
    shutil.copyfile(tl.ODD / "last.ckpt", "base.ckpt")
    shutil.copyfile(run / "last.safetensors", "weights.safetensors")
    Path("latest.nc").symlink_to("x.nc")
    forecast = ["forecast", run, "--date=latest"]
    shutil.copyfile("base.ckpt", "base")
    shutil.copyfile("weights.safetensors", "weights")
    for output in ("pressure.nc", "base", "latest.nc", "new/../weights"):
        assert "--overwrite" in keeps_all(*forecast, "--output", output)
    assert "does not write" in keeps_all(*forecast, "--output=base.ckpt", "--overwrite", status=2)
    assert "--overwrite" in keeps_all("export", run, "--output=base.ckpt")
    assert "--overwrite" in keeps_all("graph", run, "--output=weights.safetensors")

    os.mkfifo("pipe.nc")
    assert "a pipe" in keeps_all(*forecast, "--output=pipe.nc", "--overwrite")
    assert stat.S_ISFIFO(Path("pipe.nc").stat().st_mode)


def test_all_starts_are_checked_before_the_first(run):
    Path("2001010312.nc").write_text("mine")
    words = ["--date=2001-01-02", "--until=2001-01-03T12", "--output={date}.nc"]
    assert "2001010312.nc" in keeps_all("forecast", run, *words)


def test_no_input_is_replaced_even_with_overwrite(run, planet):
    shutil.copytree(run, "run")
    tl.copy_dataset(planet / "global.zarr", "global.zarr")
    Path("recipe.yaml").write_text("global: global.zarr\n")
    Path("link").symlink_to("run")
    os.link("run/last.safetensors", "hard.nc")
    os.link("global.zarr/data/0.0.0.0", "chunk.nc")
    os.link("recipe.yaml", "x.csv")
    os.link("run/recipe.yaml", "x-anemoi.yaml")
    inputs = ["run/last.safetensors", "recipe.yaml"]
    os.link("recipe.yaml", "recipe.nc")
    outputs = ["recipe.nc", "hard.nc", "chunk.nc", "link/metrics.jsonl", "global.zarr/new.nc"]
    cases = [["forecast", *inputs, "--date=latest", "--output", output] for output in outputs]
    cases += [
        ["verify", *inputs, "--steps=1", "--output=x.html"],
        ["export", *inputs, "--training", "--output=x.ckpt"],
        ["export", "run", "--output=run/run.json"],
        ["graph", *inputs, "--output=global.zarr/.zattrs"],
        ["graph", run, "--compare=hard.nc", "--output=run/last.safetensors"],
    ]
    for words in cases:
        assert "which this command reads" in keeps_all(*words, "--overwrite", status=2)

    for _ in range(2):
        tl.run("forecast", "run", "--date=latest", "--output=run/x.nc", **PLAIN)


def test_an_export_that_a_run_started_from_is_kept(run, small):
    tl.run("export", run, "--output=base.ckpt", **PLAIN)
    child = tl.run("warmstart", "base.ckpt", *small[:2], small[4], "train.steps=1", **PLAIN)["folder"]
    tl.run("export", run, "--output=base.ckpt", **PLAIN)
    assert "is the base that" in keeps_all("export", child, "--output=base.ckpt")
    assert child in keeps_all("export", run, "--output=base.ckpt", "--training").replace(
        "runs/", f"{Path.cwd()}/runs/"
    )
    tl.run("export", child, "--output=base.ckpt", "--overwrite", **PLAIN)


def test_a_dataset_needs_overwrite(planet):
    tl.copy_dataset(planet / "region.zarr", "region.zarr")
    assert "region.zarr exists already" in keeps_all(*SIMULATE, "--output=.")
    Path("region.zarr/stale").touch()
    tl.run(*SIMULATE, "--output=.", "--overwrite", **PLAIN)
    assert sorted(os.listdir()) == ["global.zarr", "region.zarr"] and not Path("region.zarr/stale").exists()

    Path("other/global.zarr").mkdir(parents=True)
    assert "is a folder" in keeps_all(*SIMULATE, "--output=other", "--overwrite")


def test_a_created_dataset_replaces_another_but_none_of_its_inputs():
    weather.fields("msl").to_netcdf("in.nc")
    words = ["dataset", "create", "--output=made.zarr", "--overwrite"]
    tl.run(*words, "in.nc", **PLAIN)
    assert tl.run(*words, "in.nc", "--end=2020-01-01T06")["dates"] == 2
    assert sorted(os.listdir()) == ["in.nc", "made.zarr"]
    shutil.copyfile("in.nc", "made.zarr/in.nc")
    assert "which this command reads" in keeps_all(*words, "made.zarr/in.nc", status=2)
    assert "which this command reads" in keeps_all(*words, "in.nc", "--output=in.nc", status=2)


@pytest.mark.parametrize(
    ("name", "number"),
    [("netcdf", signal.SIGTERM), ("grib", signal.SIGHUP), ("nowcast", signal.SIGINT)]
    + [(name, signal.SIGTERM) for name in ("nbody", "simulate", "verify")],
)
def test_a_signal_leaves_no_part(commands, name, number):
    held_out = [f"domains.home.dataset={nowcasts.STORED_RADAR}", "split.validate=2020-06-01"]
    words = {
        "netcdf": [*commands["netcdf"][0], "--steps=20000"],
        "grib": [*commands["grib"][0], "--steps=20000"],
        "nowcast": [*commands["nowcast"][0], "--members=1000", "--sampler-steps=999"],
        "nbody": [*commands["nbody"][0], "--runs=90000"],
        "simulate": [*SIMULATE, "--days=3000", "--output=."],
        "verify": [
            "verify",
            nowcasts.STORED,
            *held_out,
            "--members=1000",
            "--sampler-steps=999",
            "--output=x.html",
        ],
    }[name]
    process = tl.start(*words, **PLAIN, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    tl.wait_for(lambda: list(Path().glob(".*.part")) or process.poll() is not None)
    process.send_signal(number)
    tl.finish(process, -number)
    assert not files()


def test_nohup_is_respected(commands):
    words = [*commands["nbody"][0], "--runs=90000"]
    process = tl.start(*words, **PLAIN, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    tl.wait_for(files)
    process.send_signal(signal.SIGHUP)
    process.terminate()
    tl.finish(process, -signal.SIGTERM)


@pytest.mark.parametrize("name", NAMES)
def test_a_file_that_does_not_fit_is_reported_as_such(commands, name):
    """A limit on the size of files stands in for a full disk, which only root can make."""
    words = commands[name][0]
    # Under 1024, OpenMP leaves an empty file in /dev/shm, on which a later process with the same id crashes.
    for size in (1024, 5000):
        message = tl.refused(
            *words, **PLAIN, preexec_fn=lambda n=size: resource.setrlimit(resource.RLIMIT_FSIZE, (n, n))
        )
        assert "cannot write" in message and "File too large" in message and not files()

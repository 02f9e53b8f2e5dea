"""Which CUDA a build takes, and which device and precision a command takes, on a machine without a GPU."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import tl

pytestmark = pytest.mark.skipif(
    bool(list(Path("/dev").glob("nvidia[0-9]*"))), reason="this machine has a GPU"
)
DRIVER = 'echo "| Driver Version: 1   CUDA Version: {} |"'
GPU = '[ "$1" = -L ] && echo "GPU 0: NVIDIA H100" || ' + DRIVER


@pytest.mark.parametrize(
    ("programs", "here", "cluster"),
    [
        ({}, "none", "none"),
        ({"sbatch": ""}, "none", "12"),
        ({"nvcc": ""}, "none", "12"),
        ({"nvidia-smi": "echo No devices were found; exit 6"}, "none", "12"),
        ({"nvidia-smi": GPU.format("12.4")}, "12", "12"),
        ({"nvidia-smi": GPU.format("13.0")}, "13", "13"),
    ],
)
def test_the_default_cuda_follows_the_machine(programs, here, cluster):
    for tool in ("bash", "grep", "sed"):
        Path(tool).symlink_to(shutil.which(tool))
    for name, body in programs.items():
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o755)
    for purpose, expected in {"here": here, "cluster": cluster}.items():
        found = subprocess.check_output(
            [tl.ROOT / "packaging/cuda", purpose], env={"PATH": os.getcwd()}, text=True
        )
        assert found.strip() == expected


def test_an_environment_is_made_anew_only_for_another_cuda():
    Path("conda").write_text(f'#!/bin/sh\nmkdir "$6"; echo "[$CONDA_OVERRIDE_CUDA]" >>{os.getcwd()}/made\n')
    Path("conda").chmod(0o755)
    for cuda in ("none", "none", "12", "12", "13"):
        words = ["packaging/toolchain", Path("env").resolve(), cuda]
        subprocess.run(
            words,
            cwd=tl.ROOT,
            env={"PATH": os.environ["PATH"], "CONDA": str(Path("conda").resolve())},
            check=True,
        )
        packages = Path("env/.ready").read_text()
        assert (" cpu*" in packages, f"cuda-version {cuda}.*" in packages) == (cuda == "none", cuda != "none")
    assert Path("made").read_text().split() == ["[]", "[12.9]", "[13.9]"]


def test_the_version_names_the_build():
    expected = "CUDA" if (tl.ROOT / ".env/lib/libtorch_cuda.so").exists() else "CPU"
    assert tl.run("train", "--version", build=tl.PLAIN)["build"] == expected
    assert f"{expected} build" in tl.finish(tl.start("train", "--version", build=tl.PLAIN))[0]


@pytest.mark.parametrize(
    "given", ["SLURM_JOB_GPUS=0", "SLURM_GPUS_ON_NODE=4", "CUDA_VISIBLE_DEVICES=GPU-3f9a"]
)
def test_a_job_that_was_given_gpus_does_not_fall_back_to_the_cpu(small, given):
    job = {"launcher": ["env", "-u", "CUDA_VISIBLE_DEVICES", given], "build": tl.PLAIN}
    message = tl.refused("train", *small, **job)
    assert given in message and "make install CUDA=12" in message and "device=cpu" in message
    run = tl.run("train", *small, "device=cpu", **job)
    assert "device=cpu" in tl.refused("forecast", run["folder"], "--date=latest", "--output=f.nc", **job)
    tl.run("export", run["folder"], "--output=model.ckpt", **job)


def test_a_job_without_gpus_runs_on_the_cpu(small):
    job = {"launcher": ["env", "-u", "CUDA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE=0"], "build": tl.PLAIN}
    assert tl.run("train", *small, **job)["finished"]


def test_the_precision_follows_the_device_and_a_run_keeps_its_own(small):
    def precision(run):
        return tl.run("inspect", run["folder"], build=tl.PLAIN)["recipe"]["precision"]

    assert tl.run("plan", *small, "device=cuda", build=tl.PLAIN)["precision"] == "bf16"
    assert precision(tl.run("train", *small, build=tl.PLAIN)) == "fp32"
    half = tl.run("train", *small, "precision=bf16", build=tl.PLAIN)
    assert precision(tl.run("fork", "--run-id", half["run_id"], build=tl.PLAIN)) == "bf16"
    assert (
        precision(
            tl.run("train", "--resume", half["run_id"], "train.steps=7", "precision=auto", build=tl.PLAIN)
        )
        == "bf16"
    )

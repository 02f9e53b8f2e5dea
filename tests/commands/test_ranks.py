"""Several processes of real MPI against one."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tl
from faults import break_in_mid_run

pytestmark = pytest.mark.xdist_group("ranks")


@pytest.fixture(scope="module")
def awkward(planet, small, tmp_path_factory):
    """A prime number of points, NaN among the targets, and a batch that no layout divides."""
    folder = tmp_path_factory.mktemp("awkward")
    region = tl.select(planet / "region.zarr", str(folder / "region.zarr"))
    region["data"][:, region.attrs["variables"].index("tp"), 0, 20:60] = np.nan
    words = [*small, f"domains.alps.dataset={folder}/region.zarr", "model.layers=2"]
    for dropped in range(1, 20):
        tl.select(planet / "global.zarr", str(folder / "global.zarr"), points=slice(-dropped))
        words.append(f"global={folder}/global.zarr")
        points = tl.run("graph", *words, build=tl.PLAIN)["graphs"][0]["points"]
        if all(points % factor for factor in range(2, points)):
            return [
                *words,
                "train={batch: 5, rollout: 3, steps: 3, warmup: 0, checkpoint_every: 1, keep_last: 9}",
            ]
    raise AssertionError("no prime among these")


@pytest.fixture(scope="module")
def alone(awkward, tmp_path_factory):
    return tl.run("train", *awkward, f"output={tmp_path_factory.mktemp('alone')}", build=tl.PLAIN)


def assert_same_training(run, reference):
    for key in ("train_multi_dataset_loss_step", "gradient_norm"):
        assert np.allclose(
            tl.curve(run["folder"], key), tl.curve(reference["folder"], key), rtol=1e-5, atol=0
        )
    scores = [[s["rmse"] for s in r["validation"]["scores"]] for r in (run, reference)]
    assert np.allclose(*scores, rtol=1e-4, atol=0)
    # After one step, AdamW's mean is a tenth of the gradient.
    ours, theirs = (
        tl.tensors(f"{r['folder']}/step-000001.safetensors", "optimiser.mean") for r in (run, reference)
    )
    assert ours.keys() == theirs.keys() and len(ours) > 50
    for name, gradient in theirs.items():
        assert np.abs(ours[name] - gradient).max() <= 2e-5 * np.abs(gradient).max() + 1e-9, name


@pytest.mark.parametrize(
    ("ranks", "shards", "more"),
    [
        (2, 1, []),
        (3, 1, ["parallel.shard_optimiser=true"]),
        (2, 2, []),
        (3, 3, ["train.tile=9"]),
        (4, 4, []),
        (4, 2, ["parallel.shard_optimiser=true"]),
    ],
)
@pytest.mark.cold
def test_every_layout_trains_as_one_process(awkward, alone, ranks, shards, more):
    words = [*awkward, f"parallel.shards={shards}", *more]
    run = tl.run("train", *words, ranks=ranks)
    assert (run["ranks"], run["shards"]) == (ranks, shards)
    assert_same_training(run, alone)
    assert run["log"].count("model       ") == 1 and len(list(Path("runs").iterdir())) == 1
    planned = tl.run("plan", *words, "--ranks", ranks, build=tl.PLAIN)
    assert planned["gradient_bytes"] == run["gradient_bytes"] > 4 * planned["parameters"]
    assert planned["halo_bytes"] == pytest.approx(run["halo_bytes"], rel=0.25)
    assert (run["halo_bytes"] > 0) == (shards > 1)


def test_shards_with_a_transformer_and_domains_that_lack_a_variable(planet, awkward):
    east = tl.select(planet / "region.zarr", "east.zarr", variables=slice(1, None))
    east["longitudes"][:] += 100
    transformer = "model={processor: transformer, window: 20, qk_norm: true}"
    for model in ([transformer], ["train={lora_rank: 2, average: 0.5, freeze: encoder.emb_nodes_dst}"]):
        words = [
            *awkward,
            "domains.east.dataset=east.zarr",
            "data.check_statistics=false",  # its weather is that of another place
            "train.batch=1",
            "parallel.shard_optimiser=true",
            *model,
        ]
        run = tl.run("train", *words, ranks=3)
        assert run["shards"] == 3 and "masked" in run["log"]
        assert_same_training(run, tl.run("train", *words, build=tl.PLAIN))


@pytest.mark.cold
def test_a_limit_chooses_the_fewest_shards_that_fit_and_is_kept(tmp_path):
    tl.run(
        "dataset", "simulate", tmp_path, "--days=2", "--grid=8", "--rows=90", "--columns=110", build=tl.PLAIN
    )
    words = [
        "global=global.zarr",
        "domains.alps={dataset: region.zarr, mesh_level: 8}",
        "train={steps: 1, batch: 2, tile: 512}",
    ]
    words.append("model={channels: 256, heads: 8, layers: 2}")
    limit = tl.run("plan", *words, "parallel.shards=2", build=tl.PLAIN)["leanest"]["peak_bytes"]
    limited = [*words, f"train.memory_limit={limit}B"]
    assert tl.run("plan", *limited, "--ranks=2", build=tl.PLAIN)["shards"] == 2
    run = tl.run("train", *limited, ranks=2, build=tl.PLAIN)
    assert run["shards"] == 2 and "recomputes" in run["log"]
    assert 0.85 * limit < run["peak_bytes"] <= limit
    assert run["loss"] == pytest.approx(tl.run("train", *words, build=tl.PLAIN)["loss"], rel=1e-5)


def test_a_run_of_four_ranks_resumes_on_one_three_and_four(awkward, alone):
    run = tl.run("train", *awkward, "parallel={shards: 2, shard_optimiser: true}", ranks=4, build=tl.PLAIN)
    Path("unbroken").write_bytes(Path(run["checkpoint"]).read_bytes())
    for ranks in (4, 1, 3):
        resumed = tl.run("train", "--resume", run["run_id"], "--step=1", ranks=ranks, build=tl.PLAIN)
        assert resumed["loss"] == pytest.approx(alone["loss"], rel=1e-5)
        assert tl.same_tensors(resumed["checkpoint"], "unbroken") == (ranks == 4)


def test_stages_forks_and_forecasts_on_several_ranks(awkward, alone):
    job = tl.run("train", *awkward, "stages={a: {train.steps: 1}, b: {train.steps: 2}}", ranks=2)
    assert {path.name for path in Path("runs").iterdir()} == set(job["stages"].values())
    fork = tl.run("fork", "--run-id", job["run_id"], "train.steps=1", ranks=2)
    assert fork["parent"]["run_id"] == job["run_id"]
    one, three = (tl.forecast(alone["checkpoint"], date="2001-01-03", steps=3, ranks=n) for n in (1, 3))
    for name, values in one.items():
        assert np.allclose(three[name], values, rtol=0, atol=1e-5 * np.abs(values).max())


def processes_of(launcher):
    """The ranks, by rank."""
    found = {}
    for pid in Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split():
        environment = dict(
            v.partition("=")[::2] for v in Path(f"/proc/{pid}/environ").read_text().split("\0")
        )
        found[int(environment["OMPI_COMM_WORLD_RANK"])] = int(pid)
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGUSR1])
def test_a_signal_to_one_rank_ends_all_and_the_run_resumes(small, number):
    words = [*small, "train={steps: 100000, checkpoint_every: 5}", "parallel.shards=3", "--json"]
    launcher = tl.start("train", *words, ranks=3, build=tl.PLAIN)
    folder = tl.wait_for(lambda: next(Path().glob("runs/*/step-0000[1-9]*"), None)).parent
    ranks = processes_of(launcher)
    os.kill(ranks[2], number)
    out, err = launcher.communicate(timeout=400)
    tl.wait_for(lambda: not any(map(is_running, ranks.values())))
    step = tl.run("inspect", folder / "last.safetensors")["step"]
    if number == signal.SIGKILL:
        assert launcher.returncode != 0 and "rank 2" in err
    else:
        assert launcher.returncode == 0 and "on a signal" in err
        assert json.loads(out)["step"] == step == tl.curve(folder)[-1][0]
    assert tl.run("train", "--resume", folder, f"train.steps={step + 2}", ranks=3, build=tl.PLAIN)["finished"]


def test_a_rank_that_fails_ends_the_job_with_a_save_and_names_the_cause(planet, small):
    """Only one sample has the last date of training, so only one replica meets its broken chunk."""
    tl.copy_dataset(planet / "global.zarr", "global.zarr")
    words = [*small, "global=global.zarr", "train={steps: 100000, warmup: 10000, batch: 3}"]
    words += ["parallel={shards: 1, shard_optimiser: true}"]
    launcher = tl.start("train", *words, "--json", ranks=3, build=tl.PLAIN)
    folder, chunk, sound = break_in_mid_run("global.zarr/data/23.0.0.0")

    out, err = tl.finish(launcher, 1)
    result = json.loads(out)
    assert chunk.name in result["error"] and err.count(chunk.name) == 1 and "MPI_ABORT" not in err
    assert json.loads((folder / "run.json").read_text())["status"] == "FAILED"
    assert result["step"] == tl.curve(folder)[-1][0]

    # During the warm-up, the rate does not depend on the number of steps.
    chunk.write_bytes(sound)
    steps = f"train.steps={result['step'] + 2}"
    resumed = tl.run("train", "--resume", folder, steps, ranks=3, build=tl.PLAIN)
    unbroken = tl.run("train", *words, steps, ranks=3, build=tl.PLAIN)
    assert tl.same_tensors(resumed["checkpoint"], unbroken["checkpoint"])


def test_a_launch_that_cannot_work_is_refused(small):
    assert "does not divide the 3 ranks" in tl.refused(
        "train", *small, "parallel.shards=2", ranks=3, status=2
    )
    other = [
        tl.MPIRUN,
        "--oversubscribe",
        "-n",
        "1",
        tl.PLAIN / "tl-train",
        *small,
        "split.train=[2001,2001-01-05]",
        ":",
        "-n",
        "1",
    ]
    assert "different samples" in tl.refused("train", *small, launcher=other, build=tl.PLAIN)
    alone = {"SLURM_STEP_NUM_TASKS": "4", **tl.MPI_ENVIRONMENT}
    assert "each would work alone" in tl.refused("train", *small, env=alone, build=tl.PLAIN)
    assert tl.run("train", *small, "parallel.shards=16", build=tl.PLAIN)["shards"] == 1


@contextlib.contextmanager
def two_hosts():
    """Network namespaces, joined by a cable and nothing else."""
    names = [f"tlkit{os.getpid()}{side}" for side in "ab"]

    def ip(*words):
        subprocess.run(["ip", *words], check=True, capture_output=True)

    try:
        ip("netns", "add", names[0])
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this machine allows no network namespaces")
    try:
        ip("netns", "add", names[1])
        ip(
            "link",
            "add",
            "cable",
            "netns",
            names[0],
            "type",
            "veth",
            "peer",
            "name",
            "cable",
            "netns",
            names[1],
        )
        for number, name in enumerate(names, 1):
            ip("-n", name, "address", "add", f"10.77.0.{number}/24", "dev", "cable")
            for device in ("lo", "cable"):
                ip("-n", name, "link", "set", device, "up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False, capture_output=True)


def test_ranks_on_two_hosts_talk_over_tcp(awkward, alone):
    with two_hosts() as (first, second):
        agent = Path("agent").resolve()
        agent.write_text(
            f'#!/bin/sh\nshift\nexec ip netns exec {second} unshare --uts sh -c "hostname second; $*"\n'
        )
        agent.chmod(0o755)
        options = [
            "--prtemca",
            "plm_ssh_agent",
            agent,
            "--host",
            "10.77.0.1:1,10.77.0.2:1",
            "--mca",
            "btl",
            "tcp,self",
        ]
        launcher = [
            "ip",
            "netns",
            "exec",
            first,
            tl.MPIRUN,
            *options,
            "--mca",
            "pml",
            "ob1",
            "--bind-to",
            "none",
        ]
        run = tl.run("train", *awkward, "parallel.shards=2", launcher=launcher, build=tl.PLAIN)
        counters = json.loads(
            subprocess.check_output(["ip", "-n", second, "-s", "-j", "link", "show", "cable"])
        )
    assert_same_training(run, alone)
    assert counters[0]["stats64"]["tx"]["bytes"] > run["halo_bytes"] + run["gradient_bytes"]


def test_the_slurm_script_starts_requeues_and_resumes(small):
    """With stand-ins for srun and scontrol."""
    for name, body in {
        "srun": f'echo "$1 $PMIX_MCA_psec" >>plugins; shift 2; '
        f'exec {tl.MPIRUN} -n 2 --oversubscribe "$@" $MORE',
        "scontrol": 'echo "$@" >>requeued',
    }.items():
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o755)

    def job(number, more, **environment):
        environment |= {"PATH": f"{Path.cwd()}:{tl.PLAIN}:{os.environ['PATH']}", "HOME": ".", "MORE": more}
        environment |= {
            "SLURM_JOB_ID": number,
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
            **tl.MPI_ENVIRONMENT,
        }
        line = ["bash", tl.ROOT / "recipes/slurm.sh", "tl-train", *small]
        done = subprocess.run(line, env=environment, stdout=subprocess.PIPE, check=False)
        return done.returncode, json.loads(done.stdout)

    _, stopped = job("7", "train.steps=100000 train.time_limit=1s")
    _, resumed = job("7", f"train.steps={stopped['step'] + 2} train.time_limit=null", SLURM_MPI_TYPE="pmi2")
    assert resumed["finished"] and list(Path("runs").iterdir()) == [Path("runs", stopped["run_id"])]
    assert Path("plugins").read_text() == "--mpi=pmix native\n--mpi=pmi2 \n"
    assert tl.run("train", "--resume", stopped["run_id"][:4], build=tl.PLAIN)["finished"]

    # Another job starts its own run, and one that fails is not requeued.
    status, failed = job("77", "train.steps=40 train.lr=1000")
    assert status == 1 and failed["diverged"] and failed["run_id"] != stopped["run_id"]
    assert Path("requeued").read_text() == "requeue 7\n"

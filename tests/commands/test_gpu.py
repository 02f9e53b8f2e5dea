"""The commands on the stand-in GPU (tests/gpu), with tlkit's own code for the CUDA runtime and for NCCL."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import netCDF4
import nowcasts
import numpy as np
import pytest
import tl
from faults import break_in_mid_run

BUILT = tl.ROOT / "build/tests/gpu"
SOURCES = {"libtlcuda.so": "src/kernels/cuda/runtime.c", "libtlnccl.so": "src/parallel/nccl/nccl.c"}
CPU = {"build": tl.PLAIN}
LOSS = "train_multi_dataset_loss_step"
DATE = "2001-01-03"

pytestmark = [
    pytest.mark.xdist_group("gpu"),
    pytest.mark.skipif(not (BUILT / "compiler.txt").exists(), reason="the build found no headers of CUDA"),
]


def gpu(*first, **variables):
    """Options for a command on a node with four GPUs. The libraries `first` take the place of built ones."""
    # LD_PRELOAD cannot hold a path with a space, as the checkout's may be.
    link = Path.cwd() / "standin"
    if not link.exists():
        link.symlink_to(BUILT)
    names = {"libstandin.so", *SOURCES} - {path.name for path in first}
    preload = ":".join(map(str, [*first, *(link / name for name in sorted(names))]))
    return {"build": tl.PLAIN, "env": {"LD_PRELOAD": preload, "CUDA_VISIBLE_DEVICES": "0,1,2,3", **variables}}


def compiled(name, source):
    Path("library.c").write_text(source)
    compiler = (BUILT / "compiler.txt").read_text().splitlines()
    subprocess.run([*compiler, "library.c", f"-Wl,-soname,{name}", "-o", name], check=True)
    return Path(name).resolve()


def planted(library, right, wrong):
    """The library, from a copy of its source with one mistake."""
    source = (tl.ROOT / SOURCES[library]).read_text()
    assert source.count(right) == 1
    return compiled(library, source.replace(right, wrong))


def disk(action):
    """A file system that runs the C statement when it is to sync the checkpoint of step 1."""
    source = """
        #include <errno.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int fsync(int file) {
            char link[64], path[4096] = "";
            snprintf(link, sizeof link, "/proc/self/fd/%d", file);
            if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "step-000001")) { ACTION; }
            return syscall(SYS_fsync, file);
        }"""
    return compiled("libdisk.so", source.replace("ACTION", action))


def assert_same_training(run, reference, tolerance=1e-4):
    assert "on the GPU" in run["log"] and "on the GPU" not in reference["log"]
    for key in (LOSS, "gradient_norm", "val_multi_dataset_loss_epoch"):
        ours, theirs = (tl.curve(r["folder"], key) for r in (run, reference))
        assert theirs
        np.testing.assert_allclose(ours, theirs, rtol=tolerance)


def assert_same_forecast(checkpoint, *words, **options):
    words = [checkpoint, "precision=fp32", *words]
    ours = tl.forecast(*words, "device=cuda", date=DATE, steps=2, **options)
    theirs = tl.forecast(*words, "device=cpu", date=DATE, steps=2, **CPU)
    for name, values in theirs.items():
        # A spread has the rounding of the values that it is taken of.
        size = np.abs(theirs[name.replace("_spread", "_mean")]).max()
        np.testing.assert_allclose(ours[name], values, rtol=0, atol=1e-5 * size)


@pytest.fixture(scope="module")
def brief(small):
    """No number of replicas divides the batch."""
    train = "steps: 2, batch: 3, rollout: 2, warmup: 0, checkpoint_every: 1, validate_samples: 2"
    return [*small, "precision=fp32", f"train={{{train}}}"]


@pytest.fixture(scope="module")
def reference(brief, tmp_path_factory):
    return tl.run("train", *brief, "device=cpu", cwd=tmp_path_factory.mktemp("reference"), **CPU)


def test_one_gpu_trains_resumes_and_forecasts_as_the_cpu(brief, reference):
    run = tl.run("train", *brief, **gpu())
    assert_same_training(run, reference)
    shutil.copy(run["checkpoint"], "unbroken")
    resumed = tl.run("train", "--resume", run["run_id"], "--step=1", **gpu())
    assert "on the GPU" in resumed["log"] and tl.same_tensors(resumed["checkpoint"], "unbroken")
    assert_same_forecast(run["checkpoint"], **gpu())


def test_states_that_wait_on_the_host_come_back(brief):
    words = [*brief, "train={steps: 1, batch: 1, rollout: 5, tile: 40}"]
    limit = tl.run("plan", *words, "device=cuda", **CPU)["leanest"]["peak_bytes"]
    run = tl.run("train", *words, f"train.memory_limit={limit}B", **gpu())
    assert "offloads states to the host" in run["log"]
    assert_same_training(run, tl.run("train", *words, "device=cpu", **CPU))


def test_a_teacher_teaches_as_on_the_cpu_when_targets_are_read_twice(brief, reference):
    """A GPU's limit does not count the process, whose size varies, so here the leanest plan is certain."""
    words = [
        reference["checkpoint"],
        "train={steps: 2, batch: 1, lr: 1e-3, warmup: 0, rollout: 3, teacher: 0.5}",
    ]
    words += [word for word in brief if word.startswith(("split", "precision", "train.validate"))]
    limit = tl.run("plan", *words, "device=cuda", **CPU)["leanest"]["peak_bytes"]
    run = tl.run("warmstart", *words, f"train.memory_limit={limit}B", **gpu())
    assert "reads targets twice" in run["log"]
    assert_same_training(run, tl.run("warmstart", *words, "device=cpu", **CPU))


def test_replicas_of_shards_train_as_the_cpu_and_slow_sockets_are_noticed(brief, reference):
    layout = "parallel={shards: 2, shard_optimiser: true}"
    run = tl.run("train", *brief, layout, ranks=4, **gpu(NCCL_NET="Socket"))
    assert_same_training(run, reference)
    assert float(re.search(r"network +(\S+) GB/s between 4 ranks, in sums through NCCL", run["log"])[1]) < 1
    assert "NCCL may be using sockets" in run["log"]


def test_a_rank_that_fails_leaves_no_gpu_waiting_for_its_gradients_and_all_save(planet, brief):
    """Only one sample has the last date of training, so only one replica meets its broken chunk."""
    tl.copy_dataset(planet / "global.zarr", "global.zarr")
    words = [*brief, "global=global.zarr", "split.validate=null", "parallel.shard_optimiser=true"]
    words.append("train={steps: 100000, warmup: 10000, rollout: 1, checkpoint_every: 100000}")
    launcher = tl.start("train", *words, "--json", ranks=2, **gpu())
    folder, chunk, sound = break_in_mid_run("global.zarr/data/23.0.0.0")

    out, err = tl.finish(launcher, 1)
    result = json.loads(out)
    assert chunk.name in result["error"] and "MPI_ABORT" not in err
    assert result["step"] == tl.curve(folder)[-1][0]

    # During the warm-up, the rate does not depend on the number of steps.
    chunk.write_bytes(sound)
    unbroken = tl.run("train", *words, f"train.steps={result['step']}", "device=cpu", **CPU)
    saved = tl.tensors(folder / "last.safetensors", "optimiser.mean")
    for name, values in tl.tensors(unbroken["checkpoint"], "optimiser.mean").items():
        np.testing.assert_allclose(saved.pop(name), values, rtol=0, atol=1e-3 * np.abs(values).max() + 1e-7)
    assert not saved


def test_nccl_passes_its_trial_on_one_gpu_without_mpi():
    """The unit test that a node with a GPU runs, and that is skipped on a CPU."""
    variables = {"TL_TEST_DEVICE": "cuda", "CMOCKA_TEST_FILTER": "nccl_*", **gpu()["env"]}
    program = tl.ROOT / "build/tests/tlkit_test_kernels"
    out, _ = tl.finish(subprocess.Popen([program], env={**os.environ, **variables}, stdout=subprocess.PIPE))
    assert b"OK ] nccl_passes_its_trial" in out


def test_forecasts_in_memory_give_the_commands_bits_on_a_gpu():
    variables = {"TL_TEST_DEVICE": "cuda", "CMOCKA_TEST_FILTER": "steps_give_*", **gpu()["env"]}
    program = tl.ROOT / "build/tests/tlkit_test_api"
    process = subprocess.Popen(
        [program], cwd=tl.ROOT, env={**os.environ, **variables}, stdout=subprocess.PIPE
    )
    assert b"OK ] steps_give_the_commands_bits" in tl.finish(process)[0]


def test_a_transformer_on_shards_trains_in_bf16_by_default(small):
    words = [*small, "model={processor: transformer, window: 9, qk_norm: true}"]
    words.append("train={steps: 2, batch: 1, tile: 30, validate_samples: 1}")
    run = tl.run("train", *words, ranks=2, **gpu())
    assert run["shards"] == 2 and "bf16 on the GPU" in run["log"]
    assert_same_training(run, tl.run("train", *words, "device=cpu", **CPU), tolerance=2e-2)


def test_an_ensemble_on_two_gpus_trains_and_forecasts_as_the_cpu(brief):
    words = [*brief, "ensemble={members: 2, truncation: o3}", "train={batch: 1, validate_samples: 1}"]
    run = tl.run("train", *words, ranks=2, **gpu())
    assert run["member_groups"] == 2
    assert_same_training(run, tl.run("train", *words, "device=cpu", **CPU))
    assert_same_forecast(run["checkpoint"], "--members=3", ranks=2, **gpu())


def test_a_combined_loss_on_spectra_trains_as_on_the_cpu(brief):
    parts = "{spectral_crps: {lowpass: true}, amse: {variables: [msl], targets: [2t]}, mae: {weight: 2}}"
    words = [*brief, "ensemble.members=2", "train={batch: 1, validate_samples: 1}", f"loss.parts={parts}"]
    assert_same_training(tl.run("train", *words, **gpu()), tl.run("train", *words, "device=cpu", **CPU))


def test_a_nowcaster_trains_and_samples_as_on_the_cpu(tmp_path):
    radar = nowcasts.write_radar(tmp_path / "radar.nc")
    words = [nowcasts.HELD_OUT, "vae.adversarial_start=1", "precision=fp32"]
    ours = nowcasts.train(tmp_path, radar, *words, steps=2, **gpu())
    theirs = nowcasts.train(tmp_path, radar, *words, "device=cpu", steps=2)
    for stage, run_id in ours["stages"].items():
        assert_same_training(
            {**ours, "folder": f"runs/{run_id}"},
            {**theirs, "folder": f"runs/{theirs['stages'][stage]}"},
            2e-3,
        )

    rain = []
    for device, options in [("cuda", gpu()), ("cpu", CPU)]:
        guided = ["--members=2", "--sampler-steps=4", "--intensity=2"]
        tl.run("nowcast", ours["checkpoint"], f"device={device}", "--output=n.nc", *guided, **options)
        with netCDF4.Dataset("n.nc") as file:
            rain.append(np.ma.filled(file["rain_rate"][...], np.nan))
    np.testing.assert_allclose(*rain, atol=1e-3 * np.nanmax(rain[1]))


def test_the_default_nowcaster_trains_and_samples_as_on_the_cpu(tmp_path):
    radar = nowcasts.write_radar(tmp_path / "radar.nc")
    sizes = ["nowcast={context: 3, frames: 2, crop: 16}", "train={steps: 2, batch: 2, validate_samples: 2}"]
    words = [f"domains.home.dataset={radar}", nowcasts.HELD_OUT, *sizes, "precision=fp32"]
    ours = tl.run("train", *words, **gpu())
    assert_same_training(ours, tl.run("train", *words, "device=cpu", **CPU), 2e-3)

    rain = []
    for device, options in [("cuda", gpu()), ("cpu", CPU)]:
        guided = ["--members=2", "--intensity=2", "--picture=none"]
        tl.run("nowcast", ours["checkpoint"], f"device={device}", "--output=n.nc", *guided, **options)
        with netCDF4.Dataset("n.nc") as file:
            rain.append(np.ma.filled(file["rain_rate"][...], np.nan))
    # Rounding may take a pixel to the next entry of a matching table, which can be a whole step of the radar.
    assert np.nanmean(abs(rain[0] - rain[1])) < 1e-3 * np.nanmean(rain[1])


def test_a_planted_access_of_the_host_is_caught(brief):
    copy = "cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyHostToDevice, l->stream)"
    library = planted("libtlcuda.so", copy, "memcpy(to, from, (size_t)bytes)")
    _, err = tl.finish(tl.start("train", *brief, **gpu(library)), -signal.SIGSEGV)
    assert "the host touched the GPU's memory" in err


def test_a_planted_upload_that_waits_for_no_event_is_caught(brief, reference):
    """It overwrites a state that queued kernels have yet to read."""
    library = planted("libtlcuda.so", "cudaStreamWaitEvent(l->stream, l->released, 0);", "")
    process = tl.start("train", *brief, "--json", **gpu(library))
    result = json.loads(process.communicate(timeout=400)[0])
    assert "not finite" in result.get("error", "") or abs(result["loss"] / reference["loss"] - 1) > 1e-3


@pytest.mark.parametrize("wait", ["order(cudaStreamLegacy, stream);", "order(stream, cudaStreamLegacy);"])
def test_a_planted_missing_event_before_or_after_nccl_is_caught(brief, wait):
    options = gpu(planted("libtlnccl.so", wait, ""))
    assert "NCCL gave wrong values in a trial" in tl.refused("train", *brief, ranks=2, **options)


def test_a_fault_names_its_kernel(brief):
    """AdamW is given memory of the host."""
    mistake = 'if (!strcmp(launched = #kernel, "adamw")) ((tl_adamw_job *)job)->mean.data = job;'
    library = planted("libtlcuda.so", "launched = #kernel;", mistake)
    message = tl.refused("train", *brief, **gpu(library, CUDA_LAUNCH_BLOCKING="1"))
    assert message.endswith("an illegal memory access was encountered, in the kernel adamw")


def test_ranks_on_one_gpu_are_refused(brief):
    message = tl.refused("train", *brief, ranks=2, **gpu(CUDA_VISIBLE_DEVICES="2"))
    assert "ranks 0 and 1 have the same GPU" in message


def test_a_stuck_rank_ends_the_job_which_resumes_and_outlasts_a_slow_save(brief, reference):
    """Rank 1 stops at its first sum of gradients. After resuming, a save takes longer than the deadline."""
    call = "static void start_sum(float *values, int64_t count)\n{"
    stuck = call + ' while (own_rank == 1 && access("runs", F_OK) == 0) pause();'
    options = gpu(planted("libtlnccl.so", call, stuck), TL_NCCL_DEADLINE="3")
    _, err = tl.finish(tl.start("train", *brief, ranks=2, **options), 1)
    assert re.search(r"tlkit: rank 0 on \S+ has waited 3s in NCCL for a rank that is stuck", err)

    (folder,) = Path("runs").iterdir()
    options = gpu(disk('sleep(5); fputs("slow disk", stderr)'), TL_NCCL_DEADLINE="3")
    resumed = tl.run("train", "--resume", folder, ranks=2, **options)
    assert "slow disk" in resumed["log"]
    assert_same_training(resumed, reference)


def test_a_rank_that_is_stuck_in_a_save_ends_a_job_on_cpus_too(brief):
    variables = {"LD_PRELOAD": str(disk("for (;;) pause()")), "TL_MPI_DEADLINE": "3"}
    _, err = tl.finish(tl.start("train", *brief, ranks=2, env=variables, **CPU), 1)
    assert re.search(r"tlkit: rank 1 on \S+ has waited 3s in MPI .* set TL_MPI_DEADLINE", err)
    assert float(re.search(r"network +(\S+) GB/s between 2 ranks, in sums through MPI", err)[1]) > 0
    assert "sockets" not in err


def test_a_deadline_that_is_no_number_is_refused(brief):
    message = tl.refused("train", *brief, ranks=2, status=2, env={"TL_MPI_DEADLINE": "1h"}, **CPU)
    assert "TL_MPI_DEADLINE is '1h'; give a number of seconds" in message

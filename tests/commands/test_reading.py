"""Reading ahead on several threads and ranks, the wait for data, and the memory of a GPU's host."""

import json
import re

import numpy as np
import pytest
import tl
from faults import Copy
from safetensors import safe_open
from test_gpu import BUILT, compiled, gpu

on_stand_in = pytest.mark.skipif(not (BUILT / "compiler.txt").exists(), reason="no stand-in GPU was built")


def checksums(run):
    with safe_open(run["checkpoint"], "np") as file:
        (description,) = (json.loads(text) for text in file.metadata().values() if "dates_read" in text)
    return description["dates_read"][0]["checksums"]


@pytest.fixture(scope="module")
def spoilt(planet, small, tmp_path_factory):
    """The settings of a run on a chunked region with two damaged dates, and that run on one thread."""
    folder = tmp_path_factory.mktemp("spoilt")
    region = Copy(planet / "region.zarr", str(folder / "whole.zarr"))
    region["2t"][9, 5], region["msl"][9, 90], region["10u"][9] = np.nan, 0, 0
    region["tp"][15, 50] = -1
    tl.select(region.save(), str(folder / "region.zarr"), chunks=(1, 2, 1, 40))
    words = [*small, f"domains.alps.dataset={folder}/region.zarr", "train={steps: 14, rollout: 2}"]
    return words, tl.run("train", *words, f"output={folder}/runs", build=tl.PLAIN)


def test_the_number_of_threads_changes_no_bit_and_no_verdict(spoilt):
    words, one = spoilt
    three = tl.run("train", *words, "data.threads=3", build=tl.PLAIN)
    assert tl.same_tensors(one["checkpoint"], three["checkpoint"])
    assert len(one["damaged_dates"]) == 2 and three["damaged_dates"] == one["damaged_dates"]
    assert checksums(three) == checksums(one) and three["validation"] == one["validation"]


def test_shards_come_to_the_verdicts_and_checksums_of_one_rank(spoilt):
    words, one = spoilt
    for layout, ranks in (("parallel.shards=3", 3), ("parallel.shards=2", 4)):
        sharded = tl.run("train", *words, layout, "data.threads=2", ranks=ranks, build=tl.PLAIN)
        assert sharded["damaged_dates"] == one["damaged_dates"] and checksums(sharded) == checksums(one)
        assert sharded["validation"]["loss"] == pytest.approx(one["validation"]["loss"], rel=1e-3)


@on_stand_in
def test_threads_that_upload_to_a_gpu_change_no_bit(spoilt):
    words, on_cpu = spoilt
    one, five = (tl.run("train", *words, f"data.threads={n}", **gpu()) for n in (1, 5))
    assert "with 1 reading thread " in one["log"] and "with 5 reading threads" in five["log"]
    assert tl.same_tensors(one["checkpoint"], five["checkpoint"])
    assert five["damaged_dates"] == on_cpu["damaged_dates"] and checksums(five) == checksums(on_cpu)


@on_stand_in
@pytest.mark.cold
def test_a_host_that_is_too_small_is_refused_and_the_remedy_works(small):
    words = [*small, "train.steps=1", "data.threads=64"]
    message = tl.refused("train", *words, "train.host_memory_limit=100MiB", ranks=2, **gpu())
    assert "train.host_memory_limit is 100 MiB" in message and "the 2 ranks of a node" in message
    # What is resident differs a little from run to run.
    limit = int(re.search(r"at least (\d+) MiB of the host's memory", message)[1]) + 30
    log = tl.run("train", *words, f"train.host_memory_limit={limit}MiB", ranks=2, **gpu())["log"]
    assert 1 <= int(re.search(rf"host .* of {limit} MiB, with (\d+) reading", log)[1]) < 20


def test_each_step_logs_its_wait_for_data(spoilt):
    waits, rates = (
        dict(tl.curve(spoilt[1]["folder"], f"throughput/{key}"))
        for key in ("data_wait_seconds", "samples_per_second")
    )
    assert list(waits) == list(range(1, 15))
    assert all(0 <= wait <= 2 / rates[step] for step, wait in waits.items())


SLOW_DISK = """
    #undef _GNU_SOURCE
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    FILE *fopen(const char *path, const char *mode) {
        if (strstr(path, "region.zarr/data/") && syscall(SYS_gettid) != getpid())
            usleep(60000);
        FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
        return real(path, mode);
    }"""


@on_stand_in
def test_a_slow_disk_shows_in_the_progress_line(small):
    compiled("libslow.so", SLOW_DISK)
    words = [*small[:4], "train={steps: 4, batch: 2}"]
    run = tl.run("train", *words, build=tl.PLAIN, env={"LD_PRELOAD": "./libslow.so"})
    assert re.search(r"step 4/4 .* waits \d+% for data", run["log"])


@pytest.mark.cold
def test_the_host_of_a_gpu_gets_the_threads_that_fit():
    words = [f"global={tl.ROOT}/datasets/o96.yaml", "model={channels: 32, heads: 2, layers: 2}"]
    words += ["graph.mesh_level=3", "device=cuda", "train.rollout=6"]

    def plan(*more):
        return tl.run("plan", *words, *more, build=tl.PLAIN)

    host, state = plan("--ranks=8", "train.batch=8")["host"], 40320 * 79 * 4
    assert host["fits"] and host["reading_threads"] == 8 and "limit_bytes" not in host
    assert sum(host["components"].values()) == host["peak_bytes"] == host["node_bytes"] / 4
    assert host["components"]["pinned"] == pytest.approx(8 * state, rel=0.2)
    assert host["components"]["reading"] > host["components"]["pinned"]

    thread = (host["components"]["pinned"] + host["components"]["reading"]) // 8
    single = plan("data.threads=1")
    least = single["host"]["peak_bytes"]
    fitted = plan(f"train.host_memory_limit={least + 5 * thread // 2}B")
    assert fitted["fits"] and fitted["host"]["reading_threads"] == 3

    # The leanest plan of the GPU offloads states, for which this host has no room.
    lean = f"train.memory_limit={single['leanest']['peak_bytes']}B"
    assert "offloads" in single["leanest"]["plan"]
    short = [lean, f"train.host_memory_limit={least + thread // 2}B"]
    refused = plan(*short)
    assert not refused["fits"] and not refused["host"]["fits"] and refused["host"]["reading_threads"] == 1
    assert plan(lean, f"train.host_memory_limit={refused['host']['peak_bytes'] + thread // 2}B")["fits"]
    lines = tl.finish(tl.start("plan", *words, *short, build=tl.PLAIN))[0].splitlines()
    assert [line.split()[0] for line in lines if "does NOT fit" in line] == ["host"]
    assert "host" not in plan("device=cpu")

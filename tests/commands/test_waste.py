"""Commands leave out the work and the memory that their result does not need."""

import json
import re
import shutil
from pathlib import Path

import pytest
import tl

WIDE = "model={channels: 512, heads: 8, layers: 4}"


@pytest.mark.cold
def test_a_search_holds_nothing_of_the_runs_that_it_passes_over(small):
    parent = tl.run("train", *small, "train.steps=0", "split.validate=null", build=tl.PLAIN)
    words = ["--run-id", parent["run_id"][:12], "train.steps=0", "output=forks"]
    alone = tl.run("fork", *words, "--search", "runs", build=tl.PLAIN)

    # These have the id too, as forks of the run would, so each must be parsed.
    record = json.loads(Path(parent["folder"], "run.json").read_text())
    for number in range(2000):
        other = Path(f"runs/other-{number}")
        other.mkdir()
        (other / "run.json").write_text(json.dumps({**record, "run_id": other.name}))
    among_many = tl.run("fork", *words, "--search", "runs", build=tl.PLAIN)
    assert among_many["peak_bytes"] - alone["peak_bytes"] < 3e6


def test_a_whole_id_finds_its_folder_before_a_copy_and_a_copy_without_it(small):
    parent = tl.run("train", *small, "train.steps=0", "split.validate=null", build=tl.PLAIN)
    shutil.copytree(parent["folder"], "runs/+copy", symlinks=True)
    words = ["--run-id", parent["run_id"], "train.steps=0", "output=forks", "--search", "runs"]
    assert "+copy" not in tl.run("fork", *words, build=tl.PLAIN)["log"]
    shutil.rmtree(parent["folder"])
    assert "+copy" in tl.run("fork", *words, build=tl.PLAIN)["log"]


def test_a_job_far_beyond_its_memory_is_refused_before_its_graph_is_built(small):
    # Only building the graph shows that it would have no edges.
    words = [*small[:2], WIDE, "graph={mesh_level: 1, encoder_cutoff: 1e-6}"]
    assert "no point lies within" in tl.refused("train", *words, build=tl.PLAIN)
    message = tl.refused("train", *words, "train.memory_limit=50MB", build=tl.PLAIN)
    assert "more for its graph" in message and "train.memory_limit is 48 MiB" in message


@pytest.mark.parametrize(
    "more",
    [
        [],
        ["train.steps=0"],
        ["train.freeze=[processor]"],
        ["train.lora_rank=2"],
        ["graph.limited_area=true", "domains.alps.rim=2"],
    ],
)
def test_that_refusal_never_asks_for_more_than_the_plan_has(small, more):
    words = [*small[:2], WIDE, *more]
    message = tl.refused("train", *words, "train.memory_limit=1MB", build=tl.PLAIN)
    parameters, states = map(int, re.search(r"moments (\d+) MiB, states (\d+) MiB", message).groups())
    parts = tl.run("plan", *words, build=tl.PLAIN)["leanest"]["components"]
    assert 0 < parameters <= round((parts["weights"] + parts["gradients"] + parts["optimiser"]) / 2**20)
    assert states <= round((parts["states"] + parts["reading"]) / 2**20)


def test_other_graphs_are_planned_only_for_a_job_that_does_not_fit(small):
    def tried(*more):
        remedies = tl.run("plan", *small, *more, build=tl.PLAIN)["remedies"]
        return {key.rpartition(".")[2] for remedy in remedies for key in remedy["settings"]}

    assert tried() == {"shards"}
    assert tried("train.memory_limit=1MB") >= {"thinning", "mesh_level"}


def test_libtorch_is_loaded_only_by_commands_that_use_it(planet, small):
    def loads_libtorch(*words, status=0):
        process = tl.start(*words, build=tl.PLAIN, env={"LD_DEBUG": "files"})
        return "libtorch_cpu" in tl.finish(process, status)[1]

    assert loads_libtorch("plan", *small)
    assert not loads_libtorch("train", "--help")
    assert not loads_libtorch("train", "--completion", "bash")
    assert not loads_libtorch("inspect", planet / "global.zarr")
    assert not loads_libtorch("inspect", tl.ODD / "last.ckpt")
    assert not loads_libtorch("sync", planet, status=1)

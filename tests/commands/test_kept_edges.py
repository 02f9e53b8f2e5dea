"""A fine-tune's new graph keeps the function of its base."""

import csv
from pathlib import Path

import numpy as np
import pytest
import tl
from faults import era5

pytestmark = pytest.mark.xdist_group("kept edges")
START = ["train.steps=0", "split.validate=null"]


def run(command, *words):
    return tl.run(command, *words, build=tl.PLAIN)


def edges(checkpoint, stage):
    graph = tl.tensors(checkpoint, f"graph.{stage}.")
    return sorted(zip(graph[f"graph.{stage}.target"], graph[f"graph.{stage}.source"], strict=True))


def same_edges(one, other):
    return all(edges(one, stage) == edges(other, stage) for stage in ("encoder", "processor", "decoder"))


@pytest.fixture(scope="module")
def models(small, tmp_path_factory):
    """A global base, the words that give it a region, and the run that does so."""
    output = f"output={tmp_path_factory.mktemp('kept')}"
    base = run("train", small[0], small[2], "graph.mesh_level=2", "train.steps=2", output)["checkpoint"]
    words = [base, small[1], "domains.alps.mesh_level=4", *START]
    return base, words, run("warmstart", *words, output)


def test_step_0_forecasts_the_region_as_well_as_the_base():
    kept, plain = (
        run("warmstart", *era5(*START, f"graph.transfer={transfer}"))["checkpoint"]
        for transfer in ("auto", "plain")
    )
    words = [era5()[2], "split.validate=2026-02", "--every=4d", "--variables=msl", "--output=scores"]
    run("verify", era5()[0], kept, plain, "--names=base,kept,plain", *words)
    rmse = {
        row["model"]: float(row["value"])
        for row in csv.DictReader(Path("scores/scores.csv").read_text().splitlines())
        if (row["area"], row["lead_hours"], row["metric"], row["against"]) == ("europe", "24", "rmse", "")
    }
    assert rmse["kept"] < 1.1 * rmse["base"] < rmse["plain"]


def test_old_nodes_read_only_old_nodes_and_new_ones_are_read(models):
    base, _, kept = models
    old, new = tl.tensors(base), tl.tensors(kept["checkpoint"])
    is_old = (np.abs(new["graph.mesh"][:, None] - old["graph.mesh"]).max(axis=2) < 1e-6).any(axis=1)
    into_old = is_old[new["graph.processor.target"]]
    assert is_old[new["graph.processor.source"][into_old]].all() and not is_old.all()
    assert np.array_equal(
        np.sort(new["model.learned.processor"][into_old], 0), np.sort(old["model.learned.processor"], 0)
    )
    assert not is_old[new["graph.decoder.source"]].all()
    assert "kept at the base's lengths" in kept["log"] and "that they stand for" in kept["log"]


def test_settings_of_edges_give_the_plain_graph(models):
    _, words, kept = models
    plain = run("warmstart", *words, "graph.transfer=plain")["checkpoint"]
    assert not same_edges(plain, kept["checkpoint"])
    assert same_edges(plain, run("warmstart", *words, "graph.decoder_neighbours=3")["checkpoint"])
    assert same_edges(
        plain, run("warmstart", kept["checkpoint"], "graph.transfer=plain", *START)["checkpoint"]
    )


def test_kept_edges_survive_a_file_and_an_export(models):
    base, words, kept = models
    assert run("graph", *words[:3], "--output=kept.graph")["graphs"][0]["keeps_edges"]
    from_file = run("warmstart", *words, "graph.file=kept.graph")["checkpoint"]
    assert tl.same_tensors(kept["checkpoint"], from_file, "model.")

    run("export", kept["checkpoint"], "--output=kept.ckpt")
    (graph,) = run("graph", "kept.ckpt", "--compare", kept["checkpoint"])["graphs"]
    assert graph["keeps_edges"] and graph["comparison"]["same"]
    (globe,) = run("graph", "kept.ckpt", "domains=null", "--compare", base)["graphs"]
    assert globe["comparison"]["same"] and not globe["keeps_edges"]

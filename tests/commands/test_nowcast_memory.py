"""tl-plan and the memory limit for nowcasters, and tl-inspect on PreDiff's own files."""

import shutil
from pathlib import Path

import nowcasts
import pytest
import tl

EVOLUTION = ["nowcast={part: evolution, context: 2, frames: 2, crop: 64, timestep: 5m, pixel_km: 1}"]
BRIEF = "train={steps: 2, batch: 3, lr: 1e-3}"
MIB = 2**20


def plan(*words):
    return tl.run("plan", *words, build=tl.PLAIN)


@pytest.mark.cold
def test_a_limit_chooses_the_tile_and_the_caches_and_is_kept():
    """The 92 frames take 188 MiB."""
    words = [*EVOLUTION, BRIEF, f"domains.home.dataset={tl.shared('data/radar-knmi')}"]
    free = plan(*words)
    assert free["fits"] and free["tile"] == 3 and free["components"]["caches"] > 188 * MIB
    assert sum(free["components"].values()) == free["peak_bytes"]

    limit = free["leanest"]["peak_bytes"] + free["leanest"]["components"]["activations"] * 3 // 2
    tight = [*words, f"train.memory_limit={limit}B", "train.checkpoint_every=1"]
    lean = tl.run("train", *tight, build=tl.PLAIN)
    assert 0.7 * lean["planned_bytes"] < lean["peak_bytes"] <= lean["planned_bytes"] <= limit
    assert tl.run("inspect", lean["folder"], build=tl.PLAIN)["samples_at_once"] == 2

    # With all the memory there is, the resumed run keeps its tile, and caches and reads ahead every frame.
    shutil.copy(lean["checkpoint"], "lean.safetensors")
    again = tl.run("train", "--resume", lean["run_id"], "--step=1", "train.memory_limit=2GiB", build=tl.PLAIN)
    assert again["planned_bytes"] > limit and tl.same_tensors("lean.safetensors", again["checkpoint"])
    assert len(tl.curve(lean["folder"], "throughput/data_wait_seconds")) == 2

    nowcast = ["nowcast", lean["checkpoint"], "--output=n.nc", f"train.memory_limit={limit}B"]
    assert "765 by 700 pixels needs about" in tl.refused(*nowcast, build=tl.PLAIN)


def test_the_stages_of_the_paper_are_planned_without_their_data():
    result = plan(
        tl.ROOT / "recipes/nowcast-sevir.yaml", "device=cuda", "train.memory_limit=5GB", "--ranks=4"
    )
    stages = result["stages"]
    assert [s["part"] for s in stages.values()] == ["vae", "alignment.intensity", "denoiser"]
    assert [s["fits"] for s in stages.values()] == [True, True, False] and result["part"] == "denoiser"
    assert result["components"]["weights"] == pytest.approx(4 * result["parameters"], rel=0.01)
    assert result["remedies"][0]["settings"] == {"parallel.shard_optimiser": True}
    assert "leaves out reading and caches" in result["log"]


def test_a_remedy_fits():
    words = ["nowcast={part: evolution, crop: 1024}", "device=cuda", "train.memory_limit=2GiB"]
    remedy = plan(*words)["remedies"][-1]
    assert remedy["fits"] and plan(*words, f"nowcast.crop={remedy['settings']['nowcast.crop']}")["fits"]


def test_a_warm_start_is_planned_from_its_base():
    result = plan(nowcasts.STORED, f"domains.home.dataset={nowcasts.STORED_RADAR}", "nowcast.part=denoiser")
    assert result["fits"] and result["part"] == "denoiser" and result["components"]["reading"] > 0


def test_tl_inspect_describes_the_released_files():
    folder = tl.ROOT / "tests/data/prediff"
    networks = tl.run("inspect", folder)["networks"]
    imported = tl.run("warmstart", folder, "vae.groups=2", "train.steps=0", build=tl.PLAIN)["checkpoint"]
    for name, network in networks.items():
        tensors = tl.tensors(imported, f"model.{name}.")
        assert network["parameters"] == sum(t.size for key, t in tensors.items() if "log_variance" not in key)
    assert len(networks) == 3 and networks["alignment"]["pattern"] == "video_swin_2x2"

    alone = tl.run("inspect", folder / "denoiser.pt", build=tl.PLAIN)
    assert alone["networks"] == {"denoiser": networks["denoiser"]}
    assert "set nowcast.context and nowcast.frames" in alone["import_needs"]
    Path("cut.pt").write_bytes((folder / "vae.pt").read_bytes()[:-300])
    assert "cut.pt" in tl.refused("inspect", "cut.pt", build=tl.PLAIN)

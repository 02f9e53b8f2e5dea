"""The shipped recipes, with small data, models and meshes in place of theirs."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import tl

pytestmark = pytest.mark.xdist_group("recipes")
FIELDS = ["10u", "10v", "2d", "2t", "msl", "sp", "skt", "tp", "lsm", "z"]
FIELDS += [
    f"{p}_{level}" for p in "qtuvz" for level in (50, 100, 150, 200, 250, 300, 400, 500, 700, 850, 925, 1000)
]
DATES = "split={train: [2001-01-01, 2001-01-04], validate: [2001-01-05, 2001-01-08]}"
BRIEF = [DATES, "train={steps: 3, batch: 1, validate_samples: 1}"]
TINY = "model={channels: 8, heads: 2, layers: 1}"


@pytest.fixture(scope="module")
def recipes(planet, tmp_path_factory):
    """A copy, beside datasets with the names that it expects. They lack the computed forcings."""
    folder = Path(shutil.copytree(tl.ROOT / "recipes", tmp_path_factory.mktemp("shipped") / "recipes"))
    tl.run(
        "dataset",
        "simulate",
        folder / "fine",
        "--days=8",
        "--grid=8",
        "--rows=13",
        "--columns=15",
        build=tl.PLAIN,
    )
    sources = {
        "era5-o96": planet / "global.zarr",
        "era5-n320": folder / "fine/global.zarr",
        "cerra": planet / "region.zarr",
    }
    for name in [*sources, "meps", "danra", "iberia"]:
        columns = [{"tp": 6, "z": 7, "lsm": 8}.get(field, 3) for field in FIELDS] + [4]
        dataset = tl.select(
            sources.get(name, folder / "fine/region.zarr"),
            str(folder / f"data/{name}.zarr"),
            variables=columns,
        )
        dataset.attrs.update(variables=[*FIELDS, "unwanted"], variables_metadata={}, constant_fields=[])
    return folder


@pytest.fixture(scope="module")
def base(recipes):
    small = [TINY, "graph.mesh_level=1", "domains.cerra.mesh_level=3", f"output={recipes}/runs"]
    return tl.run("train", recipes / "knmi-cerra-base.yaml", *BRIEF, *small, build=tl.PLAIN)


def recipe_of(run):
    return tl.run("inspect", run, build=tl.PLAIN)["recipe"]


def test_the_cerra_base_and_its_rollout_stage(recipes, base):
    roles = [v["role"] for v in tl.run("inspect", base["folder"])["variables"]]
    assert [roles.count(role) for role in ("forcing", "prognostic", "diagnostic")] == [11, 67, 1]
    fork = tl.run(
        "fork",
        "--run-id",
        base["run_id"],
        "--search",
        recipes / "runs",
        recipes / "knmi-cerra-rollout.yaml",
        "train.steps=1",
        build=tl.PLAIN,
    )
    assert tl.curve(fork["folder"], "rollout") == [(1, 10)] and fork["tensors"]["remapped"] == 0


@pytest.mark.parametrize(
    ("name", "domain", "points", "globe"),
    [
        ("met-norway-low", "meps", 195, "o96"),
        ("met-norway-high", "meps", 195, "n320"),
        ("aemet-iberia", "iberia", 195, "o96"),
        ("aemet-iberia-thinned", "iberia", 56, "o96"),
    ],
)
def test_the_fine_tunes(recipes, base, name, domain, points, globe):
    levels = ["graph.mesh_level=2", f"domains.{domain}.mesh_level=5"]
    result = tl.run(
        "warmstart", base["checkpoint"], recipes / f"{name}.yaml", *BRIEF, *levels, build=tl.PLAIN
    )
    assert result["step"] == 3 and result["validation"]["scores"][0]["area"] == domain
    assert tl.run("inspect", result["folder"])["graph"]["regional_points"] == points
    assert recipe_of(result["folder"])["global"].endswith(f"{globe}.zarr")


def test_the_ensemble(recipes, base):
    result = tl.run("warmstart", base["checkpoint"], recipes / "ensemble.yaml", *BRIEF, build=tl.PLAIN)
    assert tl.curve(result["folder"], "rollout") == [(1, 2), (2, 3), (3, 4)]
    assert recipe_of(result["folder"])["ensemble.members"] == 4
    assert all(score["spread"] > 0 for score in result["validation"]["scores"])


def test_the_tutorial():
    """Its files and commands as they stand, but with few steps and three days to verify."""
    for name in ("era5_global_5deg.nc", "era5_europe_2p5deg.nc"):
        Path(name).symlink_to(tl.shared("data/era5-netcdf") / name)
    page = (tl.ROOT / "docs" / "tutorial.md").read_text()
    env = {"PATH": f"{tl.PLAIN}:{os.environ['PATH']}", "HOME": os.getcwd(), "OMP_NUM_THREADS": "1"}
    for before, kind, text in re.findall(r"(.*?)```(\w+)\n(.*?)```", page, re.S):
        if kind == "yaml":
            brief = re.sub(
                r"steps: \d+", "steps: 2", text if "steps:" in text else text + "train: {steps: 2}\n"
            )
            brief = brief.replace("2026-02]", "2026-02-03]")
            Path(re.findall(r"`(\w+\.yaml)`", before)[-1]).write_text(brief)
        elif kind == "csv":
            Path(re.findall(r"`(\w+\.csv)`", before)[-1]).write_text(text)
        else:
            subprocess.run(["bash", "-ec", text], env=env, check=True)
    assert "fine-tuned against base" in Path("verification/report.html").read_text()
    assert "rollout: gain in RMSE over base" in Path("at-stations/report.html").read_text()
    assert len(Path("points.csv").read_text().splitlines()) == 1 + 3 * 8
    assert tl.run("inspect", "europe.ckpt", build=tl.PLAIN)["graph"]["regional_points"] == 15 * 23


def test_stages_a_to_d(recipes):
    levels = ["stages.a.graph.mesh_level=1", "stages.b.graph.mesh_level=2", "domains.meps.mesh_level=4"]
    result = tl.run("train", recipes / "stages-a-to-d.yaml", *BRIEF, TINY, *levels, build=tl.PLAIN)
    graphs = {stage: tl.run("inspect", f"runs/{run}")["graph"] for stage, run in result["stages"].items()}
    assert [graphs[stage]["regional_points"] for stage in "abcd"] == [0, 0, 195, 195]
    assert [graphs[stage]["mesh_nodes"] for stage in "ab"] == [42, 162] and graphs["c"] == graphs["d"]
    assert tl.curve(result["folder"], "rollout") == [(1, 2), (2, 3), (3, 4)]
    assert result["parent"]["parent"]["parent"]["run_id"] == result["stages"]["a"]


def test_several_domains_then_stage_d(recipes, base):
    levels = ["graph.mesh_level=1", *(f"domains.{name}.mesh_level=3" for name in ("cerra", "danra", "meps"))]
    dates = "domains.cerra={train: [2001-01-01, 2001-01-04], validate: 2001-01-08}"
    result = tl.run(
        "warmstart", base["checkpoint"], recipes / "multi-domain.yaml", *BRIEF, *levels, dates, build=tl.PLAIN
    )
    assert list(tl.run("inspect", f"runs/{result['stages']['together']}")["graphs"]) == [
        "cerra",
        "danra",
        "meps",
    ]
    last = recipe_of(result["folder"])
    assert [key for key in last if key.endswith(".dataset")] == ["domains.meps.dataset"]
    assert (
        last["domains.meps.loss_share"] == 0.33
        and "the checkpoint's own" in result["log"].split("stage       d")[1]
    )

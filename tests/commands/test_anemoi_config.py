"""Anemoi's config in the place of a recipe, and tl-inspect on a checkpoint that cannot run."""

import json
import re
from pathlib import Path

import pytest
import tl
import yaml
from anemoi_files import TRAINING, Case

# The losses and rates of anemoi-training 0.16 with finetune.yaml, on the two samples up to this date.
LAST_DATE = "2025-12-01T18:00:00"
LOSSES = [0.504846, 0.504846, 0.484012, 0.458241]
RATES = [0, 1e-4, 2e-4, 3e-4]


def edited(source, changes, name="config.yaml"):
    """A copy of a config with values changed by dotted key."""
    config = yaml.safe_load(Path(source).read_text())
    for path, value in changes.items():
        *parents, key = path.split(".")
        block = config
        for parent in parents:
            block = block[parent]
        block[key] = value
    Path(name).write_text(yaml.safe_dump(config))
    return name


def test_a_config_and_its_printed_recipe_train_what_anemoi_trains():
    folder = tl.shared("era5-base")
    changes = {
        "dataloader.training.datasets.data.end": LAST_DATE,
        "training.max_epochs": len(LOSSES),
        "training.optimization.lr_scheduler.t_initial": "${training.max_steps}",
        "dataloader.limit_batches.validation": 0,
    }
    config, search = edited(folder / "finetune.yaml", changes), f"data.search={folder}"
    run = tl.run("warmstart", folder / TRAINING, config, search, build=tl.PLAIN)
    assert Path(run["folder"]).parent == Path("finetune").absolute()
    assert "715 mesh nodes" in run["log"] and "8580, 5584 and 8739 edges" in run["log"]
    # Ten edges differ, where neighbours are equally far.
    assert [loss for _, loss in tl.curve(run["folder"])] == pytest.approx(LOSSES, rel=1e-3)
    assert [rate for _, rate in tl.curve(run["folder"], "lr-AdamW")] == pytest.approx(RATES)

    printed = tl.finish(tl.start("inspect", config, search))[0]
    Path("recipe.yaml").write_text(printed)
    again = tl.run("warmstart", folder / TRAINING, "recipe.yaml", build=tl.PLAIN)
    assert tl.same_tensors(run["checkpoint"], again["checkpoint"])

    manual = (tl.ROOT / "docs" / "anemoi.md").read_text()
    recipe = tl.run("inspect", config, search, build=tl.PLAIN)["recipe"]
    keys = {
        re.sub(r"(?<=domains\.)region|(?<=weights\.).*|(?<=normaliser\.).*", "NAME", key) for key in recipe
    }
    assert [key for key in keys - {"data.search"} if f"`{key}`" not in manual] == []


@pytest.mark.parametrize(
    ("name", "file"),
    [("0.5-stretched", TRAINING), ("0.8-lam_rollout", "config.yaml"), ("0.19-target", "config.yaml")],
)
def test_the_config_of_a_release_gives_its_loss(name, file):
    case = Case(name)
    case.check_loss("warmstart", case.folder / TRAINING, case.folder / file, "output=runs")


def test_a_model_section_that_is_not_the_bases_is_named():
    case = Case("0.11-transformer")
    changes = {"model.processor.num_layers": 9, "model.decoder.num_heads": 4}
    words = [case.folder / TRAINING, edited(case.folder / "config.yaml", changes), *case.data, "output=runs"]
    found = tl.refused("warmstart", *words, build=tl.PLAIN)
    assert (
        "model.processor.num_layers is 9, not 2" in found and "model.decoder.num_heads is 4, not 2" in found
    )
    case.check_loss("warmstart", *words, "model=null")


def test_a_new_model_is_normalised_as_the_config_says():
    case = Case("0.5-stretched")
    run = tl.run("train", case.folder / "config.yaml", "train.steps=0", "split.validate=null", build=tl.PLAIN)
    ours, theirs = (
        {v["name"]: [v["mul"], v["add"]] for v in tl.run("inspect", file, build=tl.PLAIN)["variables"]}
        for file in (run["checkpoint"], case.folder / TRAINING)
    )
    assert ours == {name: pytest.approx(pair, rel=1e-5) for name, pair in theirs.items()}


def test_no_secret_is_printed():
    changes = {
        "diagnostics.log.mlflow.enabled": True,
        "diagnostics.log.mlflow.tracking_uri": "https://me:${oc.env:WORD}@tracker.invalid/a?token=${oc.env:WORD}",
    }
    config = edited(tl.shared("era5-base/finetune.yaml"), changes)
    found = tl.run("inspect", config, env={"WORD": "hunter2"}, build=tl.PLAIN)
    assert found["recipe"]["mlflow.uri"] == "https://tracker.invalid/a" and "hunter2" not in json.dumps(found)


def test_a_configs_text_stays_in_the_comments_of_its_recipe():
    config = edited(Case("0.19-silu").folder / "config.yaml", {"training.odd\nplanted: 1\n#": 1})
    printed = tl.finish(tl.start("inspect", config, build=tl.PLAIN), status=1)[0]
    assert "planted" in printed and "planted" not in yaml.safe_load(printed)


def test_a_config_that_hydra_has_to_compose_gets_the_command():
    Path("mine.yaml").write_text("defaults: [{data: zarr}, _self_]\ntraining: {max_steps: 5}\n")
    found = tl.refused("train", "mine.yaml", status=2, build=tl.PLAIN)
    assert f"anemoi-training config dump --config-path {Path.cwd()} --config-name mine " in found


def test_a_checkpoint_that_cannot_run_is_described_with_all_its_obstacles():
    changes = {
        "config/model/processor/softcap": 30,
        "config/model/processor/use_alibi_slopes": True,
        "config/training/mixup": 0.1,
        "config/graph/smoothing": 2,
    }
    checkpoint = Case("0.19-level_group").edited(changes)
    found = json.loads(tl.finish(tl.start("inspect", checkpoint, "--json"), status=1)[0])
    stops = {obstacle["cause"].split()[1]: obstacle["stops"] for obstacle in found["obstacles"]}
    assert stops == {
        "model.processor.softcap": "forecasts",
        "model.processor.use_alibi_slopes": "forecasts",
        "training.mixup": "training",
        "graph.smoothing": "new graphs",
    }
    about = found["anemoi"]
    assert about["model"]["processor"]["class"] == "GraphTransformerProcessor"
    assert about["graph"]["nodes"]["data"] == about["datasets"]["data"]["points"]
    assert "tl-inspect lists all 4 obstacles" in found["error"]

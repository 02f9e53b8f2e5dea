"""What the importer does not know is refused by name, and what cannot change a number passes."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tl
import yaml
from anemoi_files import INFERENCE, TRAINING, Case, as_run, first_object, metadata_of, pickled, repack

NEW, OLD, STRETCHED = "0.19-level_group", "0.11-transformer", "0.5-stretched"
DATASET = "config/dataloader/training/datasets/data/dataset_config"
PROCESSORS = "config/data/datasets/data/processors"
SCALERS = "config/training/scalers/datasets/data"
VERSIONS = "provenance_training/module_versions"
REWEIGHTING = {
    "_target_": "anemoi.training.losses.scalers.ReweightedGraphNodeAttributeScaler",
    "nodes_attribute_name": "area_weight",
    "scaling_mask_attribute_name": "land",
}


def converted(case, checkpoint, *words):
    """The description of the checkpoint in tlkit's format."""
    run = tl.run("warmstart", checkpoint, *case.data, *words, "train.steps=0", build=tl.PLAIN)
    return description_of(run["checkpoint"])


def description_of(checkpoint):
    with tl.safe_open(checkpoint, "np") as file:
        return json.loads(file.metadata()["tlkit"])


def variables_of(description):
    return {variable["name"]: variable for variable in description["model"]["variables"]}


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("config/model/gate", False, "model.gate is an unknown setting"),
        ("config/model/encoders/0/mapper/temperature", 2, "mapper.temperature is an unknown"),
        ("config/model/processor/layer_kernels/Activation/approximate", "tanh", "approximate is tanh"),
        ("config/model/processor/_target_", "mine.GraphTransformerProcessor", "is mine.GraphTransformer"),
        ("config/model/bounding/datasets/data/0/slope", 0.1, "model.bounding.0.slope is an unknown"),
        (f"{PROCESSORS}/normalizer/config/log", ["tp"], "normalizer.config.log is an unknown"),
        (f"{PROCESSORS}/x", {"_target_": "anemoi.Clip", "config": {"default": "none"}}, "x is Clip"),
        ("config/model/processor/layer_kernels/Linear/bias", False, "Linear.bias is false"),
        ("config/model/processor/attn_channels", 8, "processor.attn_channels is 8"),
        ("config/task/stride", 2, "task.stride is an unknown"),
        (f"{DATASET}/smooth", 3, "dataset_config.smooth is an unknown"),
        (f"{DATASET}/dataset", {"join": ["a", {"dataset": "b", "number": [1, 2]}]}, "join.1.number is"),
        ("dataset/data/arguments/kwargs/rolling_average", [-1, 1], "kwargs.rolling_average"),
        (f"{VERSIONS}/anemoi.models", {"version": "0.20.0"}, "anemoi-models 0.20.0"),
        (f"{VERSIONS}/anemoi.training", "1.0.0", "anemoi-training 1.0.0"),
    ],
)
def test_what_may_change_a_forecast_is_refused(path, value, message):
    assert message in tl.refused("inspect", Case(NEW).edited({path: value}), build=tl.PLAIN)


@pytest.mark.parametrize(
    ("name", "path", "value", "message"),
    [
        (NEW, "config/training/mixup", 0.1, "training.mixup is an unknown setting"),
        (NEW, "config/training/training_loss/datasets/data/power", 3, "training_loss.power is an unknown"),
        (NEW, f"{SCALERS}/pressure_level/floor", 1, "pressure_level.floor is an unknown"),
        (NEW, f"{DATASET}/set_missing_dates", [3], "set_missing_dates"),
        (NEW, f"{SCALERS}/spare", REWEIGHTING, "training.scalers.spare is a scaler that has overwritten"),
        (STRETCHED, "config/training/training_loss/scalars", ["coast_mask"], "coast_mask"),
    ],
)
def test_what_may_change_only_the_loss_stops_training(name, path, value, message):
    case = Case(name)
    assert message in converted(case, case.edited({path: value}))["cannot_train"]


@pytest.mark.parametrize(
    ("source", "old", "new", "message"),
    [
        (INFERENCE, b"\nGELU\n", b"\nMish\n", "is Mish"),
        (INFERENCE, b"\nGELU\n", b"\nIdentity\n", "is Identity"),
        (INFERENCE, pickled(1e-5), pickled(1e-3), ".eps is 0.001"),
        (INFERENCE, pickled("out_channels_conv"), pickled("temperature"), ".temperature is an unknown"),
        (INFERENCE, pickled("edge_inc"), pickled("edge_gate"), ".edge_gate is an unknown"),
        (INFERENCE, b"\nReluBounding\n", b"\nLeakyReluBounding\n", "which its config lacks"),
        (TRAINING, b"_edge_perm_fix", b"_edge_sign_fix", "migration 1779202136_trainable_edge_sign_fix"),
    ],
    ids=["class", "place", "value", "attribute", "buffer", "unlike the config", "migration"],
)
def test_the_pickle_is_checked_too(source, old, new, message):
    assert message in tl.refused("inspect", repack(Case(NEW).folder / source, old=old, new=new))


def test_a_config_that_is_not_that_of_the_modules_is_refused():
    edited = Case(NEW).edited({"config/model/processor/num_heads": 4}, INFERENCE)
    assert "num_heads is 2, but its config has 4" in tl.refused("inspect", edited, build=tl.PLAIN)


def test_what_changes_no_number_passes():
    case, chosen = Case(NEW), ["2t", "msl"]
    changes = {
        "config/diagnostics/log/new_logger": {"enabled": True},
        "config/system/hardware/new_switch": 1,
        "config/my_paths": {"root": "/data"},
        "config/model/not_set": None,
        "config/dataloader/my_variables": chosen,
        "config/dataloader/my_statistics": "other.zarr",
        "config/dataloader/num_workers/training": 32,
        "config/model/processor/num_chunks": 2,
        "config/model/processor/attn_channels": 16,
        "config/model/processor/cpu_offload": True,
        f"{DATASET}/select": chosen,
        f"{DATASET}/statistics": "other.zarr",
        f"{DATASET}/dataset": {
            "concat": [{"dataset": "a", "end": 2019}, {"dataset": "b", "reorder": "sort"}]
        },
        f"{SCALERS}/unused": {"_target_": "mine.Scaler", "power": 2},
        f"{VERSIONS}/anemoi.models": "0.19.3.post2",
    }
    case.check_loss("warmstart", case.edited(changes), *case.data)


def test_a_renamed_variable_is_found_under_its_stored_name():
    case = Case(OLD)
    stored = tl.copy_dataset(tl.shared("anemoi/data/global.zarr"), "stored.zarr")
    stored.attrs["variables"] = [name.replace("msl", "pressure") for name in stored.attrs["variables"]]
    edited = case.edited({"config/dataloader/training/rename": {"pressure": "msl"}})
    case.check_forecast(edited, "global=stored.zarr")


def test_a_cropped_globe_is_not_silently_whole_again():
    case = Case(OLD)
    half = tl.select(tl.shared("anemoi/data/global.zarr"), "larger.zarr", points=[*range(1600), 0])
    half["latitudes"][-1] = 89
    edited = case.edited({"config/dataloader/training/area": [88, 0, -90, 360]})
    run = tl.run("warmstart", edited, "global=larger.zarr", "train.steps=0", build=tl.PLAIN)
    assert "points      1600, global" in run["log"]


def test_processors_run_in_the_order_of_the_modules():
    folder = tl.ROOT / "tests" / "data" / "aifs"
    data = f"global={folder}/global.zarr"
    tl.run("export", folder / TRAINING, data, "--output", "exported.ckpt", build=tl.PLAIN)
    metadata = json.loads(json.dumps(metadata_of("exported.ckpt"), sort_keys=True))
    assert list(metadata["config"]["data"]["datasets"]["data"]["processors"]) == ["imputer", "normalizer"]

    fills = []
    for checkpoint in (folder / TRAINING, repack("exported.ckpt", metadata)):
        run = tl.run("warmstart", checkpoint, data, "train.steps=0", build=tl.PLAIN)
        variables = variables_of(description_of(run["checkpoint"]))
        fills.append([variables[name]["fill"] for name in ("sst", "swvl1")])
    assert np.allclose(*fills, atol=1e-6)


def test_a_remapped_variable_is_not_held_to_the_statistics_of_another():
    case = Case(NEW)
    statistics = tl.zarr.open_group(str(case.folder / "global-ml.zarr"), mode="r")
    names = statistics.attrs["variables"]

    # As Anemoi does, this gives 10u the mean of msl. Protocol 2 has bytes as text.
    means = statistics["mean"][:]
    remapped = np.where(np.array(names) == "10u", means[names.index("msl")], means)
    old, new = (pickled(values.tobytes().decode("latin1")) for values in (means, remapped))
    metadata = case.metadata()
    normaliser = metadata["config"]["data"]["datasets"]["data"]["processors"]["normalizer"]
    normaliser["config"]["remap"] = {"10u": "msl"}
    variables = variables_of(converted(case, repack(case.folder / TRAINING, metadata, old, new)))
    assert variables["10u"].get("mean") is None
    assert variables["msl"]["mean"] == pytest.approx(means[names.index("msl")])


@pytest.mark.parametrize(("increment", "rollout"), [(0, 2), (1, 3)])
def test_a_fork_inherits_the_schedule_that_anemoi_followed(increment, rollout):
    case = Case(OLD)
    changes = {
        "config/training/rollout": {"start": 2, "epoch_increment": increment, "max": 3},
        "config/training/lr/warmup": 17,
        "config/training/optimizer/betas": [0.8, 0.9],
        "config/dataloader/training/end": 202006,
        "config/dataloader/training/dataset": {"dataset": "global.zarr", "start": "2020-06-01T06:00:00"},
    }
    words = [*as_run(case.edited(changes)), *case.data, "train.steps=0", "split.validate=null"]
    recipe = description_of(tl.run("fork", *words, build=tl.PLAIN)["checkpoint"])["recipe"]
    assert [recipe[f"train.{key}"] for key in ("rollout", "warmup", "beta1")] == [rollout, 17, 0.8]
    assert [end[:13] for end in recipe["split.train"]] == ["2020-06-01T06", "2020-06-30T23"]


@pytest.mark.parametrize(("release", "weight"), [("0.5.1", 1), ("0.6.0", 3)])
def test_the_default_weight_of_a_variable_counts_from_training_0_6(release, weight):
    case = Case(OLD)
    changes = {
        "config/training/scalers/general_variable/weights": {"default": 3},
        f"{VERSIONS}/anemoi.training": release,
    }
    assert variables_of(converted(case, case.edited(changes)))["msl"]["loss_weight"] == weight


@pytest.mark.parametrize(("listed", "factor"), [({}, 0.85), ({"t_850": {}}, 1)])
def test_a_group_by_param_passes_over_a_variable_that_is_listed_without_one(listed, factor):
    """The factors are those of anemoi-training 0.15, on datasets with that variables_metadata."""
    case = Case("0.19-rescale_forcing")
    changes = {
        "dataset/data/variables_metadata": listed,
        "config/training/variable_groups/datasets/data": {"default": "sfc", "pl": {"param": ["t"]}},
        f"{SCALERS}/general_variable/weights": {"t": 6},
    }
    variables = variables_of(converted(case, case.edited(changes)))
    assert variables["t_850"]["loss_weight"] == pytest.approx(6 * factor)


def test_an_offloaded_block_is_the_same_block():
    case = Case(NEW)
    block = first_object(case.folder / INFERENCE, "GraphTransformerProcessorBlock")
    # An instance of torch's wrapper, whose state is {"_modules": {"_checkpoint_wrapped_module": block}}.
    wrapper = b"ctorch.distributed\nOffloadWrapper\n)\x81}" + pickled("_modules") + b"}"
    wrapped = wrapper + pickled("_checkpoint_wrapped_module") + block + b"ssb"
    case.check_forecast(repack(case.folder / INFERENCE, old=block, new=wrapped))


def test_training_0_3_1_names_the_point_weights_under_model():
    folder, case = tl.shared("anemoi/2025-02"), Case(STRETCHED)
    metadata = metadata_of(folder / INFERENCE)
    del metadata["config"]["training"]["node_loss_weights"]
    metadata["config"]["model"]["node_loss_weight"] = "area_weight"
    # The graph of a checkpoint has its weights as the loss left them.
    runs = [
        tl.run("warmstart", checkpoint, *case.data, *case.one_step, build=tl.PLAIN)
        for checkpoint in (folder / TRAINING, repack(folder / TRAINING, metadata))
    ]
    assert tl.curve(runs[1]["folder"])[0][1] == pytest.approx(tl.curve(runs[0]["folder"])[0][1], rel=1e-5)


# The published folders also hold the settings of a limited area and of an ensemble, which are refused.
OF_OTHER_MODELS = ("limited_area", "ens")


class Lenient(yaml.SafeLoader):
    """Reads the tags of EAGLE's workflow as text."""


Lenient.add_multi_constructor("!", lambda loader, _, node: "tagged")


def overlay(base, public):
    """The public settings over those of a small model, which keeps its sizes and its variables."""
    for key, value in public.items():
        own = key in ("num_heads", "num_layers", "window_size", "bounding", "nodes", "multistep_input")
        if isinstance(value, dict) and isinstance(value.get("datasets", {}).get("data"), dict):
            value = {**value.pop("datasets")["data"], **value}
        if isinstance(value, dict) and isinstance(base.get(key), dict) and not own:
            overlay(base[key], value)
        elif not own and key != "defaults":
            base[key] = value


def resolved(value, root):
    """Hydra's interpolations of whole values. Others become null."""
    if isinstance(value, dict):
        return {str(key): resolved(item, root) for key, item in value.items()}
    if isinstance(value, list):
        return [resolved(item, root) for item in value]
    if not isinstance(value, str) or not re.fullmatch(r"\$\{[\w.]+\}", value):
        return value if isinstance(value, str | int | float | None) else str(value)
    found = root
    for key in value[2:-1].split("."):
        found = found.get(key) if isinstance(found, dict) else None
    return resolved(found, root)


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("aifs-single-1.0/**/*.yaml", OLD),
        ("aifs-single-1.1/**/*.yaml", OLD),
        ("n320-gt7/*/*/*.yaml", STRETCHED),
        ("nested-eagle/1.00deg-15km/**/*.yaml", OLD),
        ("epic-eagle/global.yaml", OLD),
        ("epic-eagle/nested.yaml", OLD),
    ],
)
def test_the_settings_of_published_models_pass(pattern, name):
    case = Case(name)
    metadata = case.metadata()
    config = metadata["config"]
    paths = sorted(tl.shared("anemoi/public-configs").glob(pattern))
    assert paths
    for path in (path for path in paths if path.stem not in OF_OTHER_MODELS):
        # Anemoi would not run with a value left open, nor with this misspelt class.
        text = path.read_text().replace("total: ???", "total: 0.25")
        public = yaml.load(text.replace("ReweightedGraphAttribute", "ReweightedGraphNodeAttribute"), Lenient)
        group = path.parent.name
        if group == "epic-eagle":
            public = public["training"]["anemoi"]
        elif group == "scalers":
            public = {"training": {"scalers": public}}
        elif group != "finetuning":
            public = {group: {key: value for key, value in public.items() if key != "defaults"}}
        overlay(config, public)

    metadata["config"] = resolved(config, config)
    edited = Path(repack(case.folder / TRAINING, metadata))
    found = tl.run("inspect", edited, build=tl.PLAIN)
    # The small transformer has no region. That is looked at last, and only the first limit is kept.
    no_region = "its loss reweights 'cutout_mask', a mask that its graph lacks"
    assert found.get("cannot_train") in (None, no_region) and "cannot_rebuild" not in found

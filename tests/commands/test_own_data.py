"""Dataset definitions in recipes, those that checkpoints bring, and exports without the datasets."""

import json
import shlex
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tl
import yaml
from anemoi_files import INFERENCE, TRAINING, Case, metadata_of

DATASET = "config/dataloader/training/datasets/data/dataset_config"
STATISTICS = ("mean", "stdev", "minimum", "maximum")
ONE_STEP = ["train.steps=1", "train.batch=1"]


def plain(command, *words):
    return tl.run(command, *words, build=tl.PLAIN)


def recipe_of(run):
    return yaml.safe_load(Path(run["folder"], "recipe.yaml").read_text())


def without_data(name):
    case = Case(name)
    case.data = []
    return case


def arrays_of(checkpoint):
    entries = metadata_of(checkpoint)["supporting_arrays_paths"]["data"]
    with zipfile.ZipFile(checkpoint) as archive:
        return {name: np.frombuffer(archive.read(e["path"]), e["dtype"]) for name, e in entries.items()}


def assert_has_arrays(checkpoint, expected):
    found = arrays_of(checkpoint)
    for name, values in expected.items():
        assert np.array_equal(found[name], values), name


def test_a_checkpoint_finds_its_own_data_or_is_told_the_folder():
    case = without_data("0.19-trim_edge")
    case.check_forecast(case.folder / INFERENCE)

    moved = shutil.copy(case.folder / TRAINING, ".")
    message = tl.refused("warmstart", moved, status=2, build=tl.PLAIN)
    assert all(word in message for word in ("regional.zarr", "global.zarr", "data.search"))
    case.check_loss("warmstart", moved, f"data.search={tl.shared('anemoi/data')}")

    # The run carries the definition on, and gives its trim to a plain path.
    (run,) = Path("runs").iterdir()
    region = f"domains.region.dataset={tl.shared('anemoi/data/regional.zarr')}"
    assert "320 of them in region" in tl.run("warmstart", run, region, "train.steps=0")["log"]


def test_the_operations_of_the_public_configs_are_inherited():
    case, whole = without_data("0.19-trim_edge"), tl.shared("anemoi/data/regional.zarr")
    names = tl.select(whole, "early.zarr", dates=slice(0, 4), variables=slice(0, 7)).attrs["variables"]
    late = tl.select(whole, "late.zarr", dates=slice(2, None), variables=slice(0, 7))
    late.attrs["variables"] = ["other", *names[1:]]
    tl.select(whole, "rest.zarr", variables=slice(7, None))
    periods = [
        {"dataset": "/hpc/early.zarr", "start": "2020-06-01T06:00:00", "frequency": "6h"},
        {"dataset": "/hpc/late", "start": "2020-06-02", "end": "2020-06-02", "rename": {"other": names[0]}},
    ]
    rest = {"dataset": "/hpc/rest.zarr", "end": "2020-06-02", "drop": []}
    region = {
        "dataset": None,
        "join": [{"concat": periods}, rest],
        "adjust": ["start", "end"],
        "trim_edge": 2,
    }
    cutout = {"cutout": [region, {"dataset": "/hpc/global.zarr", "reorder": "sort"}], "min_distance_km": 0}
    edited = case.edited({f"{DATASET}/dataset": cutout, f"{DATASET}/statistics": "/hpc/gone.zarr"})
    search = f"data.search=[., {whole.parent}]"
    case.check_forecast(edited, search)
    tl.forecast(edited, search, date="2020-06-03T06", build=tl.PLAIN)


def test_an_operation_is_never_applied_twice():
    whole = tl.shared("anemoi/data/global.zarr")
    scaled = tl.copy_dataset(whole, "global.zarr")
    names = scaled.attrs["variables"]
    for key in STATISTICS:
        scaled[key][names.index("z")] *= 0.10197162129779283
    scaled["data"][:, names.index("z")] *= 0.10197162129779283
    case = without_data("0.19-rescale_forcing")
    case.check_forecast(case.folder / INFERENCE, "global=global.zarr")

    renamed = tl.select(whole, "renamed.zarr", variables=[i for i, name in enumerate(names) if name != "10u"])
    renamed.attrs["variables"] = [name.replace("10v", "10u") for name in renamed.attrs["variables"]]
    case = without_data("0.19-rename")
    case.check_forecast(case.folder / INFERENCE, "global=renamed.zarr")


def test_a_rename_that_other_data_may_or_may_not_need_is_asked_about():
    other = tl.copy_dataset(tl.shared("anemoi/data/global.zarr"), "later.zarr")
    other["mean"][:] += 0.01 * other["stdev"][:]
    case = without_data("0.19-rename")
    words = [case.folder / INFERENCE, "global=later.zarr", *case.forecast_options]
    message = tl.refused("forecast", *words, status=2, build=tl.PLAIN)
    (remedy,) = shlex.split(message.split("; give ")[1].split(" if it does")[0])
    case.check_forecast(case.folder / INFERENCE, remedy)


def test_a_rescaled_output_stays_in_its_units_on_another_region(small, planet):
    celsius = "global.rescale.2t={scale: 1, offset: -273.15}"
    base = plain("train", small[0], celsius, *small[2:], *ONE_STEP, "split.validate=null")
    moved = plain("warmstart", base["folder"], small[1], "train.steps=0")
    assert recipe_of(moved)["domains"]["alps"]["dataset"]["rescale"]["2t"]["offset"] == -273.15
    assert abs(tl.forecast(moved["folder"], date="2001-01-03", build=tl.PLAIN)["2t"].mean()) < 60


def test_a_whole_cutout_is_the_job_of_its_parts(small, planet):
    cutout = {"cutout": [{"dataset": "region.zarr", "trim_edge": 1}, "global.zarr"], "min_distance_km": 0}
    whole = {"dataset": cutout, "drop": ["10u"], "end": "2001-01-05"}
    for name in ("region.zarr", "global.zarr"):
        Path(name).symlink_to(planet / name)
    Path("recipes").mkdir()
    Path("recipes/whole.yaml").write_text(yaml.safe_dump({"global": whole, "data": {"search": [".."]}}))
    common = [*small[2:], "split.train=null", "train.steps=2"]
    one = tl.run("train", "recipes/whole.yaml", *common)
    parts = ["domains.region.dataset=region.zarr", "domains.region.dataset.trim_edge=1", "variables.drop=10u"]
    parts += ["domains.region.cutout.rule=anemoi"]
    other = tl.run("train", "global=global.zarr", *parts, *common, "split.train=[2001-01-01,2001-01-05]")
    assert tl.curve(one["folder"]) == tl.curve(other["folder"]) and one["validation"] == other["validation"]

    # The definition's end stops neither the validation above nor a forecast, and the stored recipe is valid.
    tl.forecast(one["folder"], date="2001-01-08", build=tl.PLAIN)
    assert plain("train", "--resume", one["folder"], "recipes/whole.yaml", "train.steps=3")["step"] == 3
    assert plain("train", Path(one["folder"], "recipe.yaml"), "train.steps=0")["finished"]
    output = ["--date", "2001-01-03", "--output", "region.zarr/f.nc", "--overwrite"]
    assert "would lie inside" in tl.refused("forecast", one["folder"], *output, status=2, build=tl.PLAIN)


@pytest.mark.parametrize(
    ("word", "regional"),
    [
        ("domains.region.dataset.trim_edge=2", 35),
        ("domains.region.dataset=part.zarr", 55),
        ("domains=null", 0),
    ],
)
def test_a_later_setting_changes_the_region_of_a_cutout(planet, word, regional):
    tl.select(planet / "region.zarr", "part.zarr", points=slice(0, 55)).attrs["field_shape"] = [5, 11]
    cutout = f"global={{cutout: [{planet}/region.zarr, {planet}/global.zarr]}}"
    graph = plain("graph", cutout, word, "graph.mesh_level=1", "--output", "graph.safetensors")
    assert plain("inspect", "graph.safetensors")["graph"]["regional_points"] == regional, graph


@pytest.mark.parametrize(("case", "thinning"), [("thin1_default", 1), ("thin2_min0", 2), ("thin3_min0", 3)])
def test_a_cutout_definition_has_the_points_of_anemoi(case, thinning):
    data = tl.shared("anemoi/data")
    cutout = {"cutout": [{"dataset": f"{data}/regional.zarr", "thinning": thinning}, f"{data}/global.zarr"]}
    cutout["min_distance_km"] = 0 if "min0" in case else None
    plain("graph", f"global={json.dumps(cutout)}", "graph.mesh_level=1", "--output", "graph.safetensors")
    points = np.degrees(tl.tensors("graph.safetensors")["graph.points"])
    assert len(points) == plain("inspect", json.dumps(cutout))["points"]
    # The reference is of releases that chose the default distance in another box than the newest does.
    if "min0" in case:
        assert np.allclose(points[:, 0], np.load(data / "cutout.npz")[f"{case}/latitudes"], atol=1e-4)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("global.thinning=2", "global names no dataset"),
        ("global={cutout: [a.zarr, b.zarr], trim_edge: 1}", "cannot be taken apart"),
    ],
)
def test_a_definition_that_makes_no_job_is_refused(word, message):
    assert message in tl.refused("train", word, status=2, build=tl.PLAIN)


def test_a_run_on_nested_regions_exports_the_same_without_its_datasets(small, planet):
    shutil.copytree(planet, "data")
    inner = {"dataset": "data/region.zarr", "trim_edge": 3}
    cutout = {"cutout": [inner, {"dataset": "data/region.zarr", "thinning": 2}, "data/global.zarr"]}
    run = plain("train", f"global={json.dumps({**cutout, 'min_distance_km': 0})}", *small[2:], *ONE_STEP)

    results = []
    for build in (tl.PLAIN, tl.SANITIZED):
        tl.run("export", run["folder"], "--output", "model.ckpt", build=build)
        plain("export", run["folder"], "--training", "--output", "more.ckpt")
        results.append([Path(name).read_bytes() for name in ("more-anemoi.yaml", "more-cutout.npz")])
        results[-1] += [
            metadata_of("model.ckpt"),
            {k: v.tolist() for k, v in arrays_of("model.ckpt").items()},
        ]
        shutil.rmtree("data", ignore_errors=True)
    assert results[0] == results[1]

    arrays = arrays_of("model.ckpt")
    assert arrays["source0/trimedge_mask"].sum() == 15 and arrays["source1/thinning_mask"].sum() == 30
    kept = [arrays[f"{name}/cutout_mask"].sum() for name in ("lam_0", "lam_1", "global")]
    assert kept[0] == 15 and kept[1] < 30 and sum(kept) == len(arrays["latitudes"])


@pytest.mark.parametrize(("source", "has_data"), [(INFERENCE, False), (TRAINING, False), (INFERENCE, True)])
def test_an_export_has_the_supporting_arrays_that_anemoi_gave(source, has_data):
    case = Case("0.19-trim_edge")
    plain(
        "export", shutil.copy(case.folder / source, "."), *case.data[: 2 * has_data], "--output", "model.ckpt"
    )
    assert_has_arrays("model.ckpt", arrays_of(case.folder / INFERENCE))
    if not has_data:
        case.check_forecast("model.ckpt")


def test_a_checkpoint_of_format_1_exports_for_inference_without_its_datasets():
    stored = tl.ROOT / "tests" / "data" / "format-1"
    (base,), (stretched,) = ((stored / name).iterdir() for name in ("base", "stopped"))
    assert "warning" not in plain("export", base, "--output", "global.ckpt")["log"]
    assert "lacks the cutout's masks" in plain("export", stretched, "--output", "model.ckpt")["log"]
    words = [stretched, "--training", "--output", "more.ckpt"]
    assert "data.search" in tl.refused("export", *words, build=tl.PLAIN)
    assert "cutout" in plain("export", *words, f"data.search={stored}")

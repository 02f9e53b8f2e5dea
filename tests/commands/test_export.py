"""Files for Anemoi. Here Python's own libraries and tlkit read them; bench/export.py has Anemoi run them."""

import io
import json
import pickle
import pickletools
import resource
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tl
import yaml
import zarr
from numpy.lib.stride_tricks import as_strided

AIFS = tl.ROOT / "tests" / "data" / "aifs"
TYPES = {"FloatStorage": "<f4", "IntStorage": "<i4", "LongStorage": "<i8", "BoolStorage": "?"}
LIBRARIES = ("anemoi.models.", "torch", "numpy", "omegaconf.", "collections ", "builtins ")


class Unknown:
    """Stands for an object of a library that the tests do not have."""

    def __init__(self, *arguments):
        self.arguments = arguments

    def __setitem__(self, key, value):
        vars(self)[key] = value


class Loader(pickle.Unpickler):
    """torch.load, with arrays for tensors."""

    def __init__(self, archive):
        super().__init__(io.BytesIO(archive.read("archive/data.pkl")))
        self.archive = archive

    def find_class(self, module, name):
        if module.startswith("numpy") or name in ("OrderedDict", "set", "encode"):
            return super().find_class(module, name)
        if name == "_rebuild_tensor_v2":
            return lambda storage, offset, shape, strides, *_: as_strided(
                storage[offset:], shape, [s * storage.itemsize for s in strides]
            )
        if name == "_rebuild_parameter":
            return lambda tensor, *_: tensor
        return type(name, (Unknown,), {})

    def persistent_load(self, identity):
        _, kind, key, _, count = identity
        values = np.frombuffer(self.archive.read(f"archive/data/{key}"), TYPES[kind.__name__])
        assert len(values) == count
        return values


def load(path):
    with zipfile.ZipFile(path) as archive:
        assert {entry.compress_type for entry in archive.infolist()} == {zipfile.ZIP_STORED}
        pickled = archive.read("archive/data.pkl")
        pickletools.dis(pickled, out=io.StringIO())  # checks the stack and the memo
        assert all(a.startswith(LIBRARIES) for op, a, _ in pickletools.genops(pickled) if op.name == "GLOBAL")
        return Loader(archive).load()


def metadata(path):
    with zipfile.ZipFile(path) as archive:
        whole = json.loads(archive.read("archive/anemoi-metadata/anemoi.json"))
        entries = whole["supporting_arrays_paths"]["data"]
        return whole, {k: np.frombuffer(archive.read(e["path"]), e["dtype"]) for k, e in entries.items()}


def plain(command, *words):
    return tl.run(command, *words, build=tl.PLAIN)


def assert_same_forecast(one, other, date, tolerance=0):
    a, b = (tl.forecast(*words, date=date, steps=2, build=tl.PLAIN) for words in (one, other))
    assert a.keys() == b.keys()
    for name, values in a.items():
        np.testing.assert_allclose(b[name], values, rtol=tolerance, atol=tolerance * np.nanstd(values))


def edges(graph, source, target):
    return graph._edge_store_dict[source, "to", target]._mapping


@pytest.fixture(scope="module")
def scratch(small, tmp_path_factory):
    words = ["domains.alps={thinning: 2, margin_km: 321}", f"output={tmp_path_factory.mktemp('runs')}"]
    return plain("train", *small, *words, "train.freeze=[decoder.emb_nodes_dst]")


def test_a_run_alone_gives_the_checkpoint_with_what_inference_needs(scratch, small, planet):
    result = tl.run("export", scratch["folder"], "--output", "model.ckpt")
    assert_same_forecast([scratch["folder"]], ["model.ckpt", *small[:2]], "2001-01-03")
    whole, arrays = metadata("model.ckpt")
    region, globe = (zarr.open_group(str(planet / name), mode="r") for name in ("region.zarr", "global.zarr"))
    thinned = np.zeros((9, 11), bool)
    thinned[::2, ::2] = True
    assert np.array_equal(arrays["source0/thinning_mask"], thinned.ravel())
    assert arrays["lam_0/cutout_mask"].tolist() == [True] * 30
    for axis in ("latitudes", "longitudes"):
        parts = [region[axis][:][thinned.ravel()], globe[axis][:][arrays["global/cutout_mask"]]]
        assert np.array_equal(arrays[axis], np.concatenate(parts)) and len(arrays[axis]) == result["points"]
    variables = whole["dataset"]["data"]["variables_metadata"]
    assert variables["lsm"]["constant_in_time"] and not variables["lsm"]["computed_forcing"]
    assert (variables["tp"]["process"], variables["tp"]["period"]) == ("accumulation", ["0h", "6h"])
    assert variables["2t"]["mars"] == {"param": "2t", "levtype": "sfc"}
    model = load("model.ckpt")._modules["model"]
    assert model.decoders_target_input["0"].features[0].model is model
    plain("export", scratch["folder"], "--output", "again.ckpt")
    assert Path("again.ckpt").read_bytes() == Path("model.ckpt").read_bytes()


@pytest.mark.parametrize("base", [tl.ODD, AIFS], ids=["odd", "aifs"])
def test_a_training_checkpoint_has_anemois_own_tensors_in_its_order(base, odd):
    data = odd[1:] if base == tl.ODD else [f"global={AIFS}/global.zarr"]
    tl.run("export", base / "last.ckpt", *data, "--training", "--output", "more.ckpt")
    ours = load("more.ckpt")
    with zipfile.ZipFile(base / "last.ckpt") as archive:
        theirs = Loader(archive).load()
    names = [name for name in theirs["state_dict"] if "_tendencies" not in name]
    assert list(ours["state_dict"]) == names
    for name in names:
        np.testing.assert_allclose(
            ours["state_dict"][name], theirs["state_dict"][name], atol=1e-6 * ("latlons" in name), rtol=0
        )
    moments, expected = (checkpoint["optimizer_states"][0]["state"] for checkpoint in (ours, theirs))
    assert len(moments) == len(expected) > 50
    for index, state in expected.items():
        assert all(np.array_equal(moments[index][key], values) for key, values in state.items())
    described = ours["hyper_parameters"]["metadata"]["dataset"]["data"]
    assert "lsm" not in described["constant_fields"]  # the fixture's moves
    date = "2020-01-01T12" if base == tl.ODD else "2020-12-30T06"
    assert_same_forecast([base / "last.ckpt", *data], ["more.ckpt", *data], date)


def test_training_goes_on_from_an_export_as_from_its_source(odd):
    """With a renamed variable, and a loss weight that follows no rule of levels."""
    edits = ["variables.rename={2t: 'on', q_100: t_100}", "loss.weights={t_850: 5, t_100: 0.3}"]
    steps = ["train={steps: 3, batch: 1, lr: 1e-3, warmup: 0, rollout: 2}"]
    for name in ("global", "regional"):
        dataset = tl.copy_dataset(tl.ODD / f"{name}.zarr", f"{name}.zarr")
        names = [{"2t": "on", "q_100": "t_100"}.get(n, n) for n in dataset.attrs["variables"]]
        dataset.attrs.update(variables=names, variables_metadata={n: {} for n in names})
    data = ["global=global.zarr", "domains.sea.dataset=regional.zarr"]
    run = plain("warmstart", odd[0], *data, *edits, *steps, "domains.sea.thinning=1")["checkpoint"]
    result = tl.run("export", run, "--training", "--output", "my model.ckpt")
    one, other = (
        tl.curve(plain("warmstart", source, *data, *steps, "train.keep_moments=true")["folder"])
        for source in (run, "my model.ckpt")
    )
    np.testing.assert_allclose(other, one, rtol=1e-5)
    config = yaml.safe_load(Path(result["config"]).read_text())
    assert config["system"]["input"]["warm_start"] == str(Path("my model.ckpt").absolute())
    assert "on" in config["dataloader"]["dataset"]["cutout"][0]["select"]
    assert config["training"]["scalers"]["datasets"]["data"]["general_variable"]["weights"]["on"] == 1
    assert config["task"]["rollout"]["maximum"] == 2 and config["training"]["max_steps"] == 3
    assert result["command"].endswith("--config-name 'my model-anemoi.yaml'")
    with np.load(config["dataloader"]["dataset"]["cache"]) as masks:
        assert masks["lam_0"].sum() + masks["global"].sum() == result["points"]
        assert json.loads(str(masks["metadata"]))["type"] == "cutout_mask"


def test_frozen_tensors_have_no_moments_and_validation_stays_held_out(scratch):
    result = plain("export", scratch["folder"], "--training", "--output", "more.ckpt", "split.train=null")
    optimiser = load("more.ckpt")["optimizer_states"][0]
    assert len(optimiser["param_groups"][0]["params"]) - 2 == len(optimiser["state"])
    assert "frozen" in result["log"]
    loader = yaml.safe_load(Path(result["config"]).read_text())["dataloader"]
    assert loader["training"]["datasets"]["data"]["end"] == "2001-01-06T23:59:59"
    assert loader["validation"]["datasets"]["data"]["start"] == "2001-01-07T00:00:00"


def test_a_model_of_2025_gets_todays_edge_directions():
    base = tl.shared("anemoi")
    data = [f"global={base}/data/global.zarr", f"domains.r.dataset={base}/data/regional.zarr"]
    result = tl.run("export", base / "2025-02/last.ckpt", *data, "--output", "model.ckpt")
    assert "anemoi-inference computes insolation" in result["log"]
    assert_same_forecast([base / "2025-02/last.ckpt", *data], ["model.ckpt", *data], "2020-06-01T06", 1e-5)
    graph = load("model.ckpt").graph_data
    found = edges(graph, "hidden", "data")
    (lat0, lon0), (lat1, lon1) = (
        graph._node_store_dict[name]._mapping["x"][ends].astype(float).T
        for name, ends in zip(("hidden", "data"), found["edge_index"], strict=True)
    )
    east = np.cos(lat0) * np.sin(lon0 - lon1)
    north = np.sin(lat0) * np.cos(lat1) - np.cos(lat0) * np.sin(lat1) * np.cos(lon0 - lon1)
    expected = (east + 1j * north) * 1j * np.exp(1j * lon1)
    assert np.abs(np.angle(found["edge_dirs"] @ [1, 1j] / expected)).max() < 1e-3


def test_a_graph_comes_back_with_its_settings(scratch, small):
    tl.run("export", scratch["folder"], "--output", "graph.pt")
    stored, graph = tl.tensors(scratch["checkpoint"], "graph."), load("graph.pt")
    found = edges(graph, "data", "hidden")
    assert np.array_equal(
        found["edge_index"], [stored[f"graph.encoder.{end}"] for end in ("source", "target")]
    )
    assert np.array_equal(
        np.hstack([found["edge_length"], found["edge_dirs"]]), stored["graph.encoder.features"]
    )
    assert graph._node_store_dict["data"]._mapping["cutout_mask"].sum() == 30
    run = plain("train", *small, "domains.alps.thinning=2", "graph.file=graph.pt", "train.steps=0")
    recipe = yaml.safe_load(Path(run["folder"], "recipe.yaml").read_text())
    assert recipe["domains"]["alps"]["margin_km"] == 321
    assert tl.same_tensors(run["checkpoint"], scratch["checkpoint"], "graph.processor")
    plain("graph", *small, "domains.alps={thinning: 2, margin_km: 321}", "--output", "own.graph")
    plain("export", "own.graph", "--output", "own.pt")
    assert Path("own.pt").read_bytes() == Path("graph.pt").read_bytes()


def test_one_of_several_domains_with_what_it_lacks(planet, small):
    names = zarr.open_group(str(planet / "region.zarr"), mode="r").attrs["variables"]
    kept = [i for i, name in enumerate(names) if name not in ("10u", "tp")]
    tl.select(planet / "region.zarr", "east.zarr", variables=kept)["longitudes"][:] += 90
    run = plain("train", *small, "domains.east.dataset=east.zarr", "model.learned_channels=0")["folder"]
    words = [run, "--output", "east.ckpt"]
    assert "choose one with --domain" in tl.refused("export", *words, status=2, build=tl.PLAIN)
    words += ["--domain", "east"]
    assert "the output tp is masked" in tl.refused("export", *words)
    assert "east.zarr lacks 10u" in tl.refused(
        "export", *words, "variables.drop=tp", "--training", build=tl.PLAIN
    )
    assert not list(Path().glob("*east.ckpt*"))
    assert "10u must be NaN" in plain("export", *words, "variables.drop=tp")["log"]
    imputer = metadata("east.ckpt")[0]["config"]["data"]["datasets"]["data"]["processors"]["imputer"]
    assert ["10u"] in imputer["config"].values()
    plain("export", run, "--domain", "alps", "--output", "alps.ckpt")
    assert_same_forecast([run, "--domain", "alps"], ["alps.ckpt", *small[:2]], "2001-01-03")


def test_data_that_only_tlkit_converts_or_sums_is_not_trained_on(scratch, planet):
    dataset = tl.copy_dataset(planet / "region.zarr", "celsius.zarr")
    index, entries = dataset.attrs["variables"].index("2t"), dataset.attrs["variables_metadata"]
    dataset["data"][:, index] -= 273.15
    for statistic in ("mean", "minimum", "maximum"):
        dataset[statistic][index] -= 273.15
    dataset.attrs["variables_metadata"] = {**entries, "2t": {**entries["2t"], "units": "degC"}}
    words = [scratch["folder"], "--output", "model.ckpt", "domains.alps.dataset=celsius.zarr"]
    assert "does not have 2t in the model's K" in tl.refused("export", *words, "--training", build=tl.PLAIN)
    assert "needs 2t in K" in plain("export", *words)["log"]
    assert metadata("model.ckpt")[0]["dataset"]["data"]["variables_metadata"]["2t"]["units"] == "K"
    dataset = tl.copy_dataset(planet / "region.zarr", "finer.zarr")
    dataset["dates"][:] = dataset["dates"][0] + np.arange(len(dataset["dates"])) * np.timedelta64(3, "h")
    dataset.attrs["variables_metadata"] = {**entries, "tp": {"process": "accumulation", "period": [0, 3]}}
    words[-1] = "domains.alps.dataset=finer.zarr"
    assert "has tp over shorter periods" in tl.refused("export", *words, "--training", build=tl.PLAIN)


def test_nothing_is_lost_when_an_export_cannot_be_written(scratch):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    Path("model.ckpt").write_text("earlier")
    words = [scratch["folder"], "--output", "model.ckpt", "--training", "--overwrite"]
    assert "cannot write model.ckpt" in tl.refused("export", *words, preexec_fn=small_disk)
    assert [path.name for path in Path().iterdir()] == ["model.ckpt"]
    assert Path("model.ckpt").read_text() == "earlier"
    Path("link.ckpt").symlink_to(scratch["checkpoint"])
    for output, status, message in [
        ("link.ckpt", 2, "which this command reads"),
        ("no/a.ckpt", 1, "No such"),
    ]:
        assert message in tl.refused(
            "export", scratch["folder"], "--output", output, status=status, build=tl.PLAIN
        )

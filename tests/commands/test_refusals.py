"""Checkpoints and settings that cannot be used get one message, and leave no run."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tl


def repack(name, old=b"", new=b"", **options):
    """The fixture with a word of its pickle replaced. The length may differ only with its length prefix."""
    with zipfile.ZipFile(tl.ODD / "last.ckpt") as source, zipfile.ZipFile(name, "w", **options) as target:
        for entry in source.namelist():
            content = source.read(entry)
            if entry.endswith("data.pkl"):
                assert old in content
                content = content.replace(old, new)
            with target.open(entry, "w", force_zip64=True) as out:
                out.write(content)
    return name


def text(word):
    return b"X" + len(word).to_bytes(4, "little") + word.encode()


def test_a_checkpoint_from_a_gpu_in_a_zip64_archive_loads(odd, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    repack("gpu.ckpt", text("cpu"), text("cuda:0"), compression=zipfile.ZIP_DEFLATED)
    assert b"PK\x06\x06" in Path("gpu.ckpt").read_bytes()
    ours, theirs = (
        tl.run("warmstart", file, *odd[1:], "train.steps=0")["checkpoint"] for file in ("gpu.ckpt", odd[0])
    )
    assert tl.same_tensors(ours, theirs)


def test_a_pickle_is_never_executed(odd):
    class Touch:
        def __reduce__(self):
            return open, ("touched", "w")

    with zipfile.ZipFile("other.ckpt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({"state_dict": Touch()}))
    assert "other.ckpt: this PyTorch file holds no Anemoi graph" in tl.refused(
        "warmstart", "other.ckpt", *odd[1:]
    )
    assert not Path("touched").exists()


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[: len(content) // 2], "truncated"),
        (lambda content: flipped(content, 5000), "damaged"),
        (lambda _: b"", "empty"),
        (lambda _: b"\x89HDF\r\n\x1a\n" + bytes(100), "not a checkpoint"),
        (lambda _: b"version https://git-lfs", "git lfs pull"),
    ],
)
def test_a_broken_checkpoint(odd, damage, message):
    Path("bad.ckpt").write_bytes(damage(odd[0].read_bytes()))
    found = tl.refused("warmstart", "bad.ckpt", *odd[1:])
    assert "bad.ckpt" in found and message in found


def test_damage_anywhere_in_our_own_checkpoint_is_detected(small):
    content = Path(tl.run("train", *small)["checkpoint"]).read_bytes()
    header = 8 + int.from_bytes(content[:8], "little")
    for at in (content.index(b"channels") + 11, header, len(content) // 2, len(content) - 1):
        Path("bad.safetensors").write_bytes(flipped(content, at))
        assert "corrupted" in tl.refused("inspect", "bad.safetensors")
    Path("bad.safetensors").write_bytes(content[:-1])
    assert "truncated" in tl.refused("warmstart", "bad.safetensors")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"torch.nn.GELU", b"torch.nn.Mish", "Activation is Mish"),
        (b"SkipConnection", b"TruncatedSkips", "model.residual is TruncatedSkips"),
        (b"HardtanhBounding", b"SoftplusBounding", "SoftplusBounding"),
        (b"normalizer.InputNormalizer", b"imputer.ConstantImputerOne", "ConstantImputerOne"),
        (
            b"proc.1.lin_self.bias",
            b"proc.1.lin_gate.bias",
            "no place for the tensor model.model.processor.proc.1.lin_gate.bias",
        ),
    ],
)
def test_what_tlkit_cannot_reproduce_is_refused_by_name(odd, old, new, message):
    assert message in tl.refused("warmstart", repack("other.ckpt", old, new), *odd[1:])


def test_another_loss_stops_training_only_until_the_user_replaces_it(odd):
    words = [repack("other.ckpt", b"losses.MSELoss", b"losses.OwnLoss"), *odd[1:]]
    assert "OwnLoss" in tl.refused("warmstart", *words)
    converted = tl.run("warmstart", *words, "train.steps=0")["checkpoint"]
    assert "OwnLoss" in tl.refused("warmstart", converted)
    assert tl.run("warmstart", converted, "loss.function=mse", "train.steps=1")["finished"]


def test_a_graph_that_is_not_the_datas(odd):
    moved = tl.copy_dataset(tl.ODD / "regional.zarr", "moved.zarr")
    moved["latitudes"][:] += 0.001
    output = ["--date", "2020-01-01T12", "--output", "f.nc"]
    assert "as many, at other places" in tl.refused(
        "forecast", *odd, "domains.sea.dataset=moved.zarr", *output
    )
    assert "is not the data's" in tl.refused("forecast", *odd, "domains.sea.thinning=1", *output)
    assert "is not the data's" in tl.refused(
        "warmstart", *odd, "domains.sea.thinning=3", f"graph.file={odd[0]}"
    )
    assert "would change" in tl.refused("forecast", *odd, "graph.decoder_neighbours=3", *output, status=2)
    # A warm start builds a new graph, and keeps none of the old coordinates.
    result = tl.run("warmstart", *odd, "domains.sea.dataset=moved.zarr", "train.steps=0")
    latitudes = np.degrees(tl.tensors(result["checkpoint"])["graph.points"][:63, 0])
    assert np.allclose(latitudes, moved["latitudes"][:].reshape(13, 17)[::2, ::2].ravel(), atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("setting", "status", "message"),
    [
        ("train.stpes=3", 2, "unknown key 'train.stpes'; did you mean 'train.steps'?"),
        ("domains.sea.margin=3", 2, "did you mean 'domains.sea.margin_km'?"),
        ("rollout=3", 2, "did you mean 'train.rollout'?"),
        ("domains.saa.thinning=2", 2, "domains.saa.dataset is not set"),
        ("train.lr=0,001", 2, "train.lr is '0,001'"),
        ("train.batch=0", 2, "train.batch is '0'; give a whole number from 1"),
        ("global=", 2, "global has no value"),
        ("precision=fp16", 2, "one of: auto fp32 bf16"),
        ("model.channels=48", 2, "model.channels differs from the checkpoint's"),
        ("loss.weights.mls=2", 2, "loss.weights.mls names no output"),
        ("domains.sea.mesh_level=0", 2, "below graph.mesh_level"),
        ("split.train=[01/02/2020,2021]", 2, "no date with the year first"),
        ("split.train=[2021,2020]", 1, "split.train ends before it starts"),
        ("split.train=[2021-01-01,2021-12-31]", 1, "split.train holds no 4 dates in a row"),
        ("split.validate=[2019,2019]", 1, "runs from 2020-01-01T00:00:00 to 2020-01-02T06:00:00"),
        ("global=nowhere.zarr", 1, "nowhere.zarr does not exist"),
        ("graph.file=nowhere.pt", 1, "cannot open"),
        ("output=/dev/null/runs", 1, "cannot create the folder"),
    ],
)
def test_a_bad_setting(odd, setting, status, message):
    assert message in tl.refused("warmstart", *odd, setting, status=status)


def test_cuda_without_a_gpu_is_an_error(odd):
    assert "no CUDA device" in tl.refused("warmstart", *odd, "device=cuda", env={"CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("train:\n  steps: 1\n  steps: 2\n", "line 3: train.steps is set twice"),
        ("train:\n\tsteps: 1\n", "line 2"),
        ("train: " + "[" * 100_000, "nested at most 32"),
        ("a: &a {b: *a}\n", "refer to themselves"),
    ],
    ids=["twice", "tab", "deep", "cycle"],
)
def test_a_bad_recipe(recipe, message):
    Path("bad.yaml").write_text(recipe)
    found = tl.refused("train", "bad.yaml", status=2)
    assert "bad.yaml" in found and message in found


def test_a_recipe_as_windows_saves_it_with_paths_relative_to_itself(odd):
    Path("recipes").mkdir()
    tl.copy_dataset(tl.ODD / "global.zarr", "my data #1.zarr")
    recipe = "Global: '../my data #1.zarr'\r\nTrain:\r\n  Steps: 1\r\n  LR: 1E-3\r\nPrecision: FP32\r\n"
    Path("recipes/r.yaml").write_bytes(recipe.encode("utf-8-sig"))
    saved = tl.run("warmstart", odd[0], "recipes/r.yaml", odd[2])
    typed = tl.run("warmstart", *odd, "train.steps=1", "+train.lr=0.001")
    assert tl.same_tensors(saved["checkpoint"], typed["checkpoint"])


@pytest.mark.parametrize("steps", [1, 5])
def test_a_loss_that_is_not_finite_reaches_no_checkpoint(odd, steps):
    words = [*odd, "train={lr: 1e20, warmup: 0, checkpoint_every: 1}", f"train.steps={steps}"]
    _, err = tl.finish(tl.start("warmstart", *words), 1)
    assert "not finite" in err and "The previous checkpoint is kept" in err
    (folder,) = Path("runs").iterdir()
    assert sorted(path.name for path in folder.glob("*.safetensors")) == [
        "last.safetensors",
        "step-000000.safetensors",
    ]
    assert np.isfinite(tl.forecast(folder, date="2020-01-01T12")["2t"]).all()
    assert tl.run("inspect", folder)["status"] == "FAILED"

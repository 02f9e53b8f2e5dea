"""Anemoi's checkpoints of several releases, and copies of them with other settings or modules."""

import io
import json
import pickle
import pickletools
import zipfile
from pathlib import Path

import numpy as np
import tl

INFERENCE, TRAINING = "inference-last.ckpt", "last.ckpt"


class Case:
    """A folder of anemoi/releases."""

    def __init__(self, name):
        self.folder = tl.shared("anemoi/releases") / name
        self.about = json.loads((self.folder / "case.json").read_text())
        self.expected = np.load(self.folder / "expected.npz")
        pairs = (setting.split("=") for setting in self.about["settings"])
        self.data = [f"{key}={self.folder / path}" for key, path in pairs]
        first, last = self.expected["loss_dates"][[0, -1]]
        self.one_step = [f"split.train=[{first},{last}]", "train.steps=1", "train.batch=1"]
        self.one_step += [f"train.rollout={self.about['rollout']}", "split.validate=null"]
        self.forecast_options = ["--date", str(self.expected["start"]), "--output", "forecast.nc"]

    def check_forecast(self, checkpoint, *words):
        ours = tl.forecast(checkpoint, *self.data, *words, date=str(self.expected["start"]), build=tl.PLAIN)
        inside = self.expected["cutout_mask"] if "lam" in self.folder.name else slice(None)
        for i, name in enumerate(self.expected["variables"]):
            error = np.abs(ours[name].ravel() - self.expected["forecast"][:, i])[inside].max()
            assert error < 2e-4 * self.expected["stdev"][i], name

    def check_loss(self, command, *words):
        run = tl.run(command, *words, *self.one_step, build=tl.PLAIN)
        assert abs(tl.curve(run["folder"])[0][1] / self.expected["loss"] - 1) < 1e-4

    def metadata(self):
        return metadata_of(self.folder / INFERENCE)

    def edited(self, changes, source=TRAINING):
        return edited(self.folder / source, changes)


def edited(checkpoint, changes):
    """A copy whose metadata has other values at some paths, which slashes part."""
    metadata = metadata_of(checkpoint.with_name(INFERENCE))
    for path, value in changes.items():
        *parents, key = path.split("/")
        block = metadata
        for parent in parents:
            block = block[int(parent)] if isinstance(block, list) else block.setdefault(parent, {})
        block[key] = value
    return repack(checkpoint, metadata)


def metadata_of(inference_checkpoint):
    with zipfile.ZipFile(inference_checkpoint) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".json"))
        return json.loads(archive.read(name))


def pickled(value):
    """The opcodes that push the value, and touch no memo."""
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, protocol=2)
    pickler.fast = True
    pickler.dump(value)
    return stream.getvalue()[2:-1]


def first_object(checkpoint, name):
    """The opcodes that push the first instance of a class."""
    with zipfile.ZipFile(checkpoint) as archive:
        (content,) = (archive.read(entry) for entry in archive.namelist() if entry.endswith("data.pkl"))
    first = content.rindex(pickle.GLOBAL + b"anemoi.", 0, content.index(f"\n{name}\n".encode()))

    # Its state is one batch of items between a mark and SETITEMS, and BUILD follows.
    marks, previous = 0, None
    for opcode, _, position in pickletools.genops(content[first:]):
        marks += (opcode.name == "MARK") - (pickletools.markobject in opcode.stack_before)
        if marks == 0 and (previous, opcode.name) == ("SETITEMS", "BUILD"):
            return content[first : first + position + 1]
        previous = opcode.name
    raise ValueError(name)


def repack(source, metadata=None, old=b"", new=b""):
    """A copy with other metadata, or with some bytes of its pickle replaced."""
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile("edited.ckpt", "w") as copy:
        for entry in archive.namelist():
            content = archive.read(entry)
            if entry.endswith("data.pkl"):
                assert old in content
                content = content.replace(old, new)
            if metadata and entry.endswith(".json"):
                content = json.dumps(metadata)
            if metadata and entry.endswith("data.pkl") and Path(source).name == TRAINING:
                # The hyperparameters get one more pair, and the former metadata another key.
                key = pickled("metadata")
                at = content.index(key, content.index(pickled("hyper_parameters")))
                pair = key + pickled(metadata) + pickled("former")
                content = content[:at] + pair + content[at + len(key) :]
            copy.writestr(entry, content)
    return "edited.ckpt"


def as_run(checkpoint):
    """The words with which tl-fork finds the checkpoint, in a folder like Anemoi's."""
    folder = Path("checkpoint", "0123abcd-0000-4000-8000-000000000000")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / TRAINING).write_bytes(Path(checkpoint).read_bytes())
    for matrix in Path(checkpoint).parent.glob("*.npz"):
        (folder / matrix.name).write_bytes(matrix.read_bytes())
    return ["--run-id", folder.name, "--search", "checkpoint"]

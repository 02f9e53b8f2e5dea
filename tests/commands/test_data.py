"""Datasets as users have them: in other layouts, with gaps, and broken."""

import json
from pathlib import Path

import numpy as np
import pytest
import tl

REGION = tl.ODD / "regional.zarr"
BRIEF = ["train={steps: 2, batch: 2, warmup: 0}"]


def losses(*words):
    return tl.curve(tl.run("warmstart", *words, *BRIEF)["folder"])


def test_the_layout_of_a_dataset_changes_nothing(odd):
    order = [3, 7, 0, 5, 1, 6, 2, 4]
    other = tl.select(
        REGION, "other.zarr", variables=order, chunks=(4, 3, 1, 50), dtype="f8", dimension_separator="/"
    )
    other.attrs["variables"] = [name.upper() for name in other.attrs["variables"]]
    other["longitudes"][:] = (other["longitudes"][:] + 180) % 360 - 180
    other.array("dates", other["dates"][:].astype("M8[ns]"), overwrite=True, chunks=4)
    tl.select(tl.ODD / "global.zarr", "raw.zarr", variables=order[::-1], compressor=None)
    assert losses(*odd, "domains.sea.dataset=other.zarr", "global=raw.zarr") == losses(*odd)


def test_datasets_are_aligned_by_date(odd):
    tl.select(REGION, "later.zarr", dates=slice(1, None))
    assert losses(*odd, "domains.sea.dataset=later.zarr") == losses(*odd, "split.train=[2020-01-01T06,null]")


def test_no_sample_touches_a_missing_date(planet, small):
    gappy = tl.copy_dataset(planet / "region.zarr", "gappy.zarr")
    gappy.attrs["missing_dates"] = ["2001-01-03 06:00:00"]
    Path("gappy.zarr/data/9.0.0.0").unlink()
    result = tl.run("train", *small, "domains.alps.dataset=gappy.zarr", "train.steps=10")
    assert "from 19 samples" in result["log"]  # 24 dates give 22, less the 3 that hold the gap
    assert "no data for 2001-01-03T06" in tl.refused(
        "forecast", result["folder"], "--date=2001-01-03T12", "--steps=3", "--output=f.nc"
    )
    assert not list(Path().glob("*f.nc*"))


def test_nan_targets_are_ignored_and_nan_inputs_need_a_decision(odd):
    holed = tl.copy_dataset(REGION, "holed.zarr")
    holed["data"][:, 0, 0, :90] = np.nan  # tp, a diagnostic
    words = [*odd, "domains.sea.dataset=holed.zarr"]
    assert 0 < losses(*words)[0][1] < losses(*odd)[0][1]
    holed["data"][:, 3, 0, :90] = np.nan  # 2t
    assert "holed.zarr has NaN in the input 2t at 2020-01-01" in tl.refused("warmstart", *words, *BRIEF)
    result = tl.run(
        "warmstart", *words, *BRIEF, "data.missing_inputs=mean", "split={train: 2020, validate: 2020}"
    )
    assert all(score["rmse"] > 0 for score in result["validation"]["scores"])


def test_a_constant_field_gives_a_finite_loss(planet, small):
    flat = tl.copy_dataset(planet / "global.zarr", "flat.zarr")
    flat["data"][:, 7], flat["mean"][7], flat["stdev"][7] = 0, 0, 0
    assert np.isfinite(tl.run("train", *small, "global=flat.zarr", "domains=null")["loss"])


def rescale(dataset, index, factor, offset=0):
    dataset["mean"][index] = dataset["mean"][index] * factor + offset
    dataset["stdev"][index] *= factor


def set_metadata(dataset, name, **keys):
    metadata = dataset.attrs["variables_metadata"]
    dataset.attrs["variables_metadata"] = {**metadata, name: {**metadata[name], **keys}}


def cut_short(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-9])


def set_array_key(key, value):
    path = Path("bad.zarr/data/.zarray")
    path.write_text(json.dumps({**json.loads(path.read_text()), key: value}))


FAULTS = {
    "lacks variables that the model needs: 10u": lambda d: d.attrs.update(
        variables=[n.replace("10u", "u10") for n in d.attrs["variables"]]
    ),
    "has tp with mean": lambda d: rescale(d, 6, 1000),
    "has 2t with mean": lambda d: rescale(d, 5, 1, -273.15),
    "has msl in K, but the model has it in Pa": lambda d: set_metadata(d, "msl", units="K"),
    "tp over periods of 3h, but the model has it over 6h": lambda d: set_metadata(
        d, "tp", process="accumulation", period=[3, 6]
    ),
    "data/20.0.0.0 is truncated": lambda _: cut_short("bad.zarr/data/20.0.0.0"),
    "data/20.0.0.0 is missing": lambda _: Path("bad.zarr/data/20.0.0.0").unlink(),
    ".zattrs is missing": lambda _: Path("bad.zarr/.zattrs").unlink(),
    ".zattrs is damaged": lambda _: cut_short("bad.zarr/.zattrs"),
    "the codec zfpy": lambda _: set_array_key("compressor", {"id": "zfpy"}),
    "outside 1 to": lambda _: set_array_key("shape", [32, 14, 1, 10**12]),
    "sort the dataset by date": lambda d: d["dates"].set_basic_selection(..., d["dates"][:][::-1]),
}


@pytest.fixture(scope="module")
def base(small, tmp_path_factory):
    return tl.run("train", *small, "train.steps=0", f"output={tmp_path_factory.mktemp('base')}")["checkpoint"]


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_dataset_is_named_before_a_run_is_made(planet, base, message):
    FAULTS[message](tl.copy_dataset(planet / "region.zarr", "bad.zarr"))
    found = tl.refused("warmstart", base, "domains.alps.dataset=bad.zarr")
    assert message in found and "bad.zarr" in found


def test_units_may_be_spelled_another_way(planet, base):
    set_metadata(tl.copy_dataset(planet / "region.zarr", "spelled.zarr"), "z_500", units="m**2/s**2")
    assert tl.run("warmstart", base, "domains.alps.dataset=spelled.zarr", "train.steps=0")["finished"]


def test_a_region_given_as_the_globe_is_refused(planet, base):
    assert "covers the globe" in tl.refused("warmstart", base, f"global={planet}/region.zarr", "domains=null")

"""Zarr stores that have lost a chunk, and those whose writer left out one that held only the fill value."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tl
import xarray as xr
import zarr
from weather import HOUR, START, Made, fields, flat

ZARR_3 = tl.ROOT / "tests/data/zarr3"


def refusal(path, build=tl.PLAIN):
    return tl.refused("inspect", path, build=build)


def rewrite(group, name, values=None, **layout):
    """As a writer that leaves out the chunks of zeros, and for which zero is no mark of what is missing."""
    values, attributes = group[name][:] if values is None else values, dict(group[name].attrs)
    options = {"fill_value": 0, "write_empty_chunks": False, "overwrite": True, **layout}
    group.array(name, values, **options).attrs.update(attributes)


@pytest.mark.parametrize("name", ["latitudes", "longitudes", "dates", "mean", "stdev", "minimum", "maximum"])
def test_a_dataset_that_has_lost_a_chunk_is_refused(name):
    group = tl.copy_dataset(tl.ODD / "regional.zarr", "lost.zarr")
    for fill in (0, None):
        rewrite(group, name, zarr.open_group(tl.ODD / "regional.zarr", "r")[name][:], fill_value=fill)
        Path(f"lost.zarr/{name}/0").unlink()
        assert f"lost.zarr/{name}/0 is missing" in refusal("lost.zarr")


def test_places_that_repeat_for_each_time_and_have_lost_a_chunk_are_refused():
    data = fields("msl").rename(latitude="y", longitude="x")
    places = {
        name: (data.msl.dims, data[axis].broadcast_like(data.msl).values, {"units": units})
        for name, axis, units in [("lat", "y", "degrees_north"), ("lon", "x", "degrees_east")]
    }
    data = data.drop_vars(["y", "x"]).assign_coords(places)
    data.to_zarr("in.zarr", consolidated=False, encoding={"lat": {"chunks": (1, *data.msl.shape[1:])}})
    assert tl.run("inspect", "in.zarr", build=tl.PLAIN)["points"] == data.msl[0].size
    Path("in.zarr/lat/0.0.0").unlink()
    assert "lat/0.0.0 is missing" in refusal("in.zarr", tl.SANITIZED)


def test_a_dataset_may_leave_out_the_equator_and_the_minimum_of_rain():
    data = fields("msl", "tp").assign_coords(latitude=[1.0, 0, -1, -2])
    data.tp[0, 0, 0] = 0
    data.to_netcdf("in.nc")
    Made("in.nc", build=tl.PLAIN)
    before, group = tl.run("inspect", "made.zarr", build=tl.PLAIN), zarr.open_group("made.zarr")
    rewrite(group, "latitudes", chunks=5)
    rewrite(group, "minimum", chunks=1)
    assert not Path("made.zarr/latitudes/1").exists() and not Path("made.zarr/minimum/1").exists()
    assert tl.run("inspect", "made.zarr") == before

    Path("made.zarr/latitudes/2").unlink()
    assert "latitudes/1 is missing" in refusal("made.zarr", tl.SANITIZED)


@pytest.mark.parametrize("chunk", ["latitude/0", "time/1", "time/0", "level/0"])
def test_a_group_that_has_lost_a_coordinate_is_refused(chunk):
    data = fields("t", hours=range(100, 124, 6)).t * xr.DataArray([1, 2], {"level": [500, 850]})
    data.to_dataset(name="t").to_zarr(
        "in.zarr", encoding={"time": {"chunks": 1, "units": "hours since 2020-01-01"}}
    )
    Path("in.zarr", chunk).unlink()
    assert f"{chunk} is missing" in refusal("in.zarr")


def test_a_group_may_leave_out_coordinates_that_are_zero():
    data = fields("msl").assign_coords(number=0, step=("time", np.zeros(4, int) * HOUR))
    data.to_zarr("in.zarr", encoding={"time": {"chunks": 1}})
    for chunk in ("time/0", "number/0", "step/0"):
        Path("in.zarr", chunk).unlink()
    made = Made("in.zarr")
    assert (made.dates == data.time).all() and (made["msl"] == flat(data.msl)).all()


@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "scale_factor": 0.1, "add_offset": 1e5, "_FillValue": None},
        {"dtype": "f4", "_FillValue": None},
    ],
)
@pytest.mark.filterwarnings("ignore:saving variable")
def test_a_lost_chunk_of_a_field_makes_its_date_missing(encoding):
    data = fields("msl").astype("f8") * 1000 + 1e5
    data.to_zarr("in.zarr", encoding={"msl": {**encoding, "chunks": (1, 2, 5)}})
    Path("in.zarr/msl/2.1.0").unlink()
    made = Made("in.zarr")
    assert made.group.attrs["missing_dates"] == ["2020-01-01T12:00:00"] and "msl/2.1.0" in made.report["log"]
    np.testing.assert_allclose(made["msl"][[0, 1, 3]], flat(data.msl)[[0, 1, 3]], atol=0.1)

    for chunk in Path("in.zarr/msl").glob("[0-9]*"):
        chunk.unlink()
    assert "msl/0.0.0 is missing" in refusal("in.zarr")


def in_zarr_3(name, values, **attributes):
    """Adds an array with a chunk for each date, as zarr-python 3 writes it: without the chunks of zeros."""
    metadata = json.loads((ZARR_3 / "default/zarr.json").read_text())
    metadata["chunk_grid"]["configuration"]["chunk_shape"] = [1, 4, 5]
    metadata.update(
        data_type=values.dtype.name, fill_value=0, attributes=attributes, codecs=metadata["codecs"][:1]
    )
    for date, field in enumerate(values):
        Path(f"in.zarr/{name}/c/{date}/0").mkdir(parents=True)
        if field.any():
            Path(f"in.zarr/{name}/c/{date}/0/0").write_bytes(field.tobytes())
    Path(f"in.zarr/{name}/zarr.json").write_text(json.dumps(metadata))


def test_in_zarr_3_a_dry_date_is_zero_and_no_pressure_is():
    shutil.copytree(ZARR_3, "in.zarr")
    values = np.arange(1, 61).reshape(3, 4, 5) * [[[1]], [[0]], [[1]]]
    in_zarr_3("tp", values.astype("f4"), units="m")
    in_zarr_3("msl", values.astype("i2"), units="Pa", scale_factor=0.1, add_offset=1e5, _FillValue=-32767)
    in_zarr_3("t2m", values.astype("f4"), units="K")

    dry = Made("in.zarr", "--variables=tp", output="dry.zarr", build=tl.PLAIN)
    assert dry.report["missing"] == 0 and (dry["tp"] == values.reshape(3, -1)).all()
    for name in ("msl", "2t"):
        made = Made("in.zarr", f"--variables={name},tp", output=name, build=tl.PLAIN)
        assert list(made.dates) == [START, START + 12 * HOUR]
        assert "msl/c/1/0/0" in made.report["log"]


def test_a_lost_shard_is_refused_unless_its_fill_value_marks_a_gap():
    shutil.copytree(ZARR_3, "in.zarr")
    Path("in.zarr/shards/c/0/0/1").unlink()
    assert np.isnan(Made("in.zarr", build=tl.PLAIN)["shards"][:, 4::5]).all()

    metadata = json.loads(Path("in.zarr/shards/zarr.json").read_text())
    Path("in.zarr/shards/zarr.json").write_text(
        json.dumps({**metadata, "fill_value": 0, "attributes": {"units": "K"}})
    )
    assert "shards/c/0/0/1 is missing" in refusal("in.zarr", tl.SANITIZED)

"""Commands on dataset definitions and zipped stores. tests/unit/test_views.c compares views with Anemoi's."""

import shutil
from pathlib import Path

import numpy as np
import tl
import weather
import zarr

STORES = tl.ROOT / "tests" / "data" / "definitions"


def stored(name):
    return zarr.open_group(str(STORES / name), mode="r")


def test_a_definition_is_written_out_with_its_own_statistics():
    Path("conf").mkdir()
    shutil.copyfile(STORES / "members.zip", "members.zip")
    Path("conf/view.yaml").write_text(
        "dataset: ../members.zip\nselect: [msl, 2t]\nrescale: {msl: [Pa, hPa]}\nmembers: [0, 2]\n"
        "trim_edge: 1\nstart: 2019-12-31\nend: null\nset_missing_dates: [1]\n"
    )
    made, source = weather.Made("conf/view.yaml", "--jobs", 2), stored("members.zip")

    expected = source["data"][4:][:, [1, 0]][:, :, [0, 2]].reshape(8, 2, 2, 11, 14)[..., 1:-1, 1:-1]
    expected[:, 0] *= np.float32(0.01)
    expected[1] = np.nan
    assert np.array_equal(made.data, expected.reshape(8, 2, 2, -1), equal_nan=True)
    assert np.array_equal(made.longitudes, source["longitudes"][:].reshape(11, 14)[1:-1, 1:-1].ravel())
    assert made.group.attrs["field_shape"] == [9, 12]
    assert made.group.attrs["missing_dates"] == ["2019-12-31T06:00:00"]
    assert made.metadata["msl"]["units"] == "hPa"
    for key in ("mean", "stdev", "statistics_tendencies_6h_stdev"):
        assert np.allclose(made.group[key][:], source[key][:][[1, 0]] * [np.float32(0.01), 1], rtol=1e-14)

    words = ("dataset", "create", "conf/view.yaml", "--output")
    assert "would replace" in tl.refused(*words, "members.zip", "--overwrite", status=2, build=tl.PLAIN)
    assert "takes only" in tl.refused(*words, "b.zarr", "--start", 2020, status=2, build=tl.PLAIN)


def test_views_take_weather_files_and_zipped_groups():
    first, second = (
        weather.fields("a", hours=[0, 6, 18, 24]),
        weather.fields("b", hours=[0, 6, 18, 24], seed=1),
    )
    first.to_netcdf("a.nc")
    second.to_zarr("b.zarr")
    shutil.make_archive("b.zarr", "zip", ".", "b.zarr")
    made = weather.Made("{join: [a.nc, b.zarr.zip], rename: {b: c}, thinning: 2}", build=tl.PLAIN)

    assert made.report["missing"] == 1
    assert np.array_equal(made["a"][[0, 1, 3, 4]], weather.flat(first.a[:, ::2, ::2]))
    assert np.array_equal(made["c"][[0, 1, 3, 4]], weather.flat(second.b[:, ::2, ::2]))
    assert np.allclose(made.group["mean"][0], np.nanmean(made["a"]))


def test_a_view_opens_only_the_chunks_that_it_needs():
    tl.select(STORES / "outer.zip", "tiles.zarr", chunks=(1, 1, 1, 1024))
    for chunk in Path("tiles.zarr/data").glob("*.*.*.*"):
        if chunk.name != "0.4.0.0":
            chunk.unlink()
    view, query = (
        "{dataset: tiles.zarr, select: 2t, trim_edge: [0, 5, 0, 0]}",
        ("--variable", "2t", "--at=0,0"),
    )
    assert tl.run("inspect", view, *query, "--date", "2019-12-30T12", build=tl.PLAIN)["value"] > 0
    assert "2.4.0.0 is missing" in tl.refused("inspect", view, *query, "--date", "2019-12-31", build=tl.PLAIN)


def test_inspect_takes_names_zips_and_definitions():
    Path(".config/anemoi").mkdir(parents=True)
    Path(".config/anemoi/settings.toml").write_text(f"[datasets.named]\nera5 = '{STORES}/globe.zarr.zip'\n")
    named = tl.run("inspect", "era5", build=tl.PLAIN)
    assert (named["dates"], named["missing_dates"]) == (12, ["2019-12-31T18:00:00"])

    Path("both.json").write_text(f'{{\n\t"concat": ["era5", "{STORES}/later.zip"],\n\t"drop": []\n}}')
    both = tl.run("inspect", "both.json")
    assert (both["path"], both["dates"], both["variables"]) == ("both.json", 18, named["variables"])
    assert both["sources"] == [f"{STORES}/globe.zarr.zip", f"{STORES}/later.zip"]
    assert "endpoint of S3" in tl.refused("inspect", "s3://bucket/era5.zarr", build=tl.PLAIN)
    Path("tab.yaml").write_text("join:\n\t- era5\n")
    assert "tab.yaml: line 2" in tl.refused("inspect", "tab.yaml", status=2, build=tl.PLAIN)

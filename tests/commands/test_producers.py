"""The tables of the producers' habits, a site's own, and the names that fields had without them."""

import shutil
from pathlib import Path

import archives
import numpy as np
import pytest
import tl
from test_grib_files import write
from test_misread import LAMBERT, TINY, U, V, globe, local_winds, made, turned, variables
from weather import box, fields, flat, message, value

VALUES = np.arange(20) / 19


def site(text, name="site.yaml"):
    Path(name).write_text(text)
    return {"env": {"TL_PRODUCERS": name}}


def first(centre, table, parameter, kind=105, level=0, values=VALUES, **keys):
    """A message of GRIB 1."""
    what = {"table2Version": table, "indicatorOfParameter": parameter, "indicatorOfTypeOfLevel": kind}
    return message(values, "regular_ll_sfc_grib1", **box(), centre=centre, **what, level=level, **keys)


def second(centre, code, kind=1, level=0, values=VALUES, **keys):
    numbers = zip(
        ("discipline", "parameterCategory", "parameterNumber"), map(int, code.split(".")), strict=True
    )
    surface = {"typeOfFirstFixedSurface": kind, "scaleFactorOfFirstFixedSurface": 0}
    surface["scaledValueOfFirstFixedSurface"] = level
    return message(values, **box(), centre=centre, tablesVersion=28, **dict(numbers), **surface, **keys)


SUMMED = {"timeRangeIndicator": 4, "P1": 0, "P2": 1}
SUMMED_2 = {"productDefinitionTemplateNumber": 8, "typeOfStatisticalProcessing": 1, "stepRange": "0-1"}


def names(*messages):
    return " ".join(sorted(variables(write("in.grib", *messages))))


@pytest.mark.parametrize("centre", [233, 99, 86, 82])
def test_table_253_from_any_centre(centre):
    instants = [(11, 105, 0), (11, 105, 2), (17, 105, 2), (1, 103, 0), (1, 105, 0), (6, 105, 0), (81, 105, 0)]
    instants += [(40, 100, 850), (52, 100, 850), (71, 105, 0), (71, 105, 2), (65, 105, 0), (54, 200, 0)]
    messages = [first(centre, 253, *what, P1=1) for what in instants]
    messages += [first(centre, 253, parameter, **SUMMED) for parameter in (61, 117, 184)]
    found = variables(write("in.grib", *messages))
    assert " ".join(found) == "2d 2t fog lsm msl r_850 sdwe skt snow sp ssrd tcc tcwv tp wz_850 z"
    assert [found[name]["units"] for name in ("r_850", "tcc", "ssrd")] == ["(0 - 1)", "(0 - 1)", "J m**-2"]
    assert "sf" not in found["sdwe"].get("original_names", []) and "tcc" not in found["fog"].get(
        "original_names", []
    )


def test_grib_2_of_harmonie_arome_and_icon():
    at_ground = [second(94, code, 103) for code in ("0.0.0", "0.3.0", "0.3.4", "0.6.192", "0.6.194")]
    assert (
        names(*at_ground, second(94, "0.3.0", 102), second(94, "0.1.192", 103, 2))
        == "2r lcc msl skt sp tcc z"
    )

    for centre, parts in {85: (65, 53, 75), 78: (77, 76, 56, 55, 75), 215: (77, 76, 56, 55)}.items():
        write("in.grib", *(second(centre, f"0.1.{number}", **SUMMED_2) for number in parts))
        total = made("in.grib", "--variables=tp", output=f"{centre}.zarr")
        np.testing.assert_allclose(total["tp"][0], len(parts) * VALUES, atol=1e-5)
        assert total.metadata["tp"]["units"] == "kg m**-2"


def test_a_name_stays_with_the_field_that_had_it():
    """Fields that complete each other become one variable."""
    assert names(second(7, "0.3.198", 101), second(7, "0.3.1", 101, values=2 * VALUES)) == "msl mslma"
    assert value("in.grib", "msl", (47, 4))["value"] == 2

    data = fields("skt", hours=[6])
    data.skt.assign_attrs(units="degC").assign_coords(longitude=np.arange(5.0)).to_netcdf("later.nc")
    result = made(write("in.grib", first(99, 253, 11)), "later.nc", build=tl.SANITIZED)
    np.testing.assert_allclose(result["skt"], [VALUES - 273.15, flat(data.skt)[0]], atol=1e-4)


def test_netcdf_of_other_producers():
    described = {
        "total_precipitation_6hr": {},
        "surface_temperature": {"standard_name": "surface_temperature"},
        "air_temperature": {"um_stash_source": "m01s03i236"},
        "pres_seasurface": {},
        "pres0m": {},
        "sf0m": {"standard_name": "snowfall_amount", "units": "kg m-2"},
        "grad_accum_past_hr": {},
    }
    data = fields(*described)
    for name, attributes in described.items():
        data[name].attrs.update(attributes)
    data.to_netcdf("in.nc")
    found = variables("in.nc", tl.SANITIZED)
    assert " ".join(found) == "2t msl sdwe skt sp ssrd tp"
    assert [found[name]["period"] for name in ("tp", "ssrd")] == ["6h", "1h"] and found["tp"]["units"] == "m"

    for hours, period in ((range(4), "1h"), (range(0, 24, 6), "unknown")):
        fields("total_precipitation", hours=hours).assign_attrs(valid_time_start="1940-01-01").to_netcdf(
            "arco.nc"
        )
        assert variables("arco.nc")["tp"]["period"] == period


def test_a_site_extends_and_overrides_the_tables():
    write("in.grib", *local_winds())
    table = """when: {centre: 99}
fields:
  - {when: {code: 0.2.240}, name: u, level: 10m, units: m/s}
  - {when: {code: 0.2.241}, name: v, level: 10m, units: m/s}
"""
    winds = made("in.grib", **site(table), build=tl.SANITIZED)
    np.testing.assert_allclose(winds["10u"][0] + 1j * winds["10v"][0], turned(), atol=1e-3)
    assert "the table site" in winds.report["log"]
    as_stored = made("in.grib", output="earth.zarr", **site(table + "  - {winds: earth}\n"))
    np.testing.assert_allclose(as_stored["10u"][0], U, atol=1e-5)

    write("in.grib", first(99, 253, 117, **SUMMED))
    assert made("in.grib", output="a.zarr", **site("fields: [{rename: {ssrd: sun}}]")).names == ["sun"]
    assert made("in.grib", output="b.zarr", **site("# Off.", "harmonie.yaml")).names == ["param117.253"]


def test_a_direction_counts_from_north_unless_a_table_says_otherwise():
    keys = {**LAMBERT, "parameterCategory": 2, "typeOfFirstFixedSurface": 103, "level": 10}
    polar = {1: np.hypot(U, V), 0: np.degrees(np.arctan2(-U, -V)) % 360}
    write("in.grib", *(message(values, **keys, parameterNumber=number) for number, values in polar.items()))
    tables = {"earth": site("", "none.yaml"), "grid": site("fields: [{when: {code: 0.2.0}, winds: grid}]")}
    for name, expected in {"earth": U + 1j * V, "grid": turned()}.items():
        winds = made("in.grib", "--variables=10u,10v", output=name, **tables[name])
        np.testing.assert_allclose(winds["10u"][0] + 1j * winds["10v"][0], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("field: []", "has the key 'field'"),
        ("fields: [{when: {code: 11.250}, name: t}]", "rule 1 under fields: code needs a text"),
        ("fields: [{name: t}]", "name needs when"),
        ("fields: [{level: 850}]", "give surface, sea"),
        ("sums: [{name: tp}]", "needs a name and from 1"),
    ],
)
def test_a_faulty_table_is_refused(text, cause):
    found = tl.refused("inspect", write("in.grib", first(99, 253, 11)), **site(text))
    assert "site.yaml" in found and cause in found


def test_former_names_still_answer():
    write("in.grib", first(233, 253, 11), first(233, 253, 11, 100, 850), first(99, 253, 11, level=2))
    assert made("in.grib", "--rename=t=ground,param11.253=screen").names == ["ground", "screen", "t_850"]
    assert made("in.grib", output="new.zarr").names == ["2t", "skt", "t_850"]
    assert list(variables("{dataset: new.zarr, select: [t]}")) == ["skt"]


def test_a_run_from_before_the_tables_resumes_as_it_was():
    """Without the tables, the files are read as they were. The run has masked skt, which they now give."""
    archives.write_harmonie("knmi.grib", 99)
    data = globe("globe.nc", t2m="K", skt="K", tp="")
    rename = "variables.rename={2t: param11.253_2m}"
    region = [
        "domains.r={dataset: knmi.grib, may_lack: [skt, tp], mesh_level: 2}",
        "data.check_statistics=false",
    ]
    words = [f"global={data}", *TINY, *region, rename, "data.check_dates=false", "train={steps: 2, batch: 1}"]
    Path("off").mkdir()
    for name in ("harmonie", "common"):
        site("", f"off/{name}.yaml")
    before = {"env": {"TL_PRODUCERS": "off"}, "build": tl.PLAIN}
    whole = tl.run("train", *words, "train.checkpoint_every=1", **before)
    shutil.copy(whole["checkpoint"], "whole.safetensors")
    resumed = tl.run("train", "--resume", whole["folder"], "--step=1", build=tl.PLAIN)
    assert "step 2/2" in resumed["log"] and tl.same_tensors("whole.safetensors", resumed["checkpoint"])

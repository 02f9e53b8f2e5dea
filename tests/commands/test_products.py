"""tl-forecast's formats and their options. Each is compared with the netCDF file of the same forecast."""

from pathlib import Path

import eccodes
import numpy as np
import oracle
import pytest
import tl
import xarray as xr

pytestmark = pytest.mark.xdist_group("products")
THRESHOLDS = "--thresholds=10u=-1.5,2t=280.15,tp=0.0005,10si=2"


def run(command, *words, **options):
    return tl.run(command, *words, **{"build": tl.PLAIN, **options})


@pytest.fixture(scope="module")
def made(tmp_path_factory, small):
    """The words of an ensemble's forecast, and its netCDF file."""
    folder = tmp_path_factory.mktemp("products")
    settings = [*small, "train.steps=2", "ensemble.members=2", f"output={folder}/runs"]
    model = run("train", *settings)["checkpoint"]
    words = [model, "--date=2001-01-07T06", "--steps=2", "--members=3", "--region-only"]
    # The two builds round differently, so this has the build of the forecasts that it is compared with.
    run("forecast", *words, THRESHOLDS, f"--output={folder}/all.nc", build=tl.SANITIZED)
    return words, xr.load_dataset(folder / "all.nc", decode_timedelta=False)


def messages(path, *keys):
    """Each has the keys, and its values from the north-western corner."""
    found = []
    with open(path, "rb") as file:
        while (handle := eccodes.codes_grib_new_from_file(file)) is not None:
            defined = [key for key in keys if eccodes.codes_is_defined(handle, key)]
            values = eccodes.codes_get_values(handle).reshape(9, 11)
            southward = not eccodes.codes_get(handle, "jScansPositively")
            message = {
                key: eccodes.codes_get(handle, key, int if key == "centre" else None) for key in defined
            }
            found.append(message | {"values": values if southward else values[::-1]})
            eccodes.codes_release(handle)
    return found


def from_north(field):
    return field.values if field.latitude[0, 0] > field.latitude[1, 0] else field.values[::-1]


def test_chosen_variables(made, planet):
    words, whole = made
    run("forecast", *words, "--variables=tp,10si,2t,msl,lsm", "--output=some.nc", build=tl.SANITIZED)
    some = xr.load_dataset("some.nc", decode_timedelta=False)
    assert [name for name in some.data_vars if "member" in some[name].dims] == [
        "tp",
        "10si",
        "2t",
        "msl",
        "lsm",
    ]
    for name in ("tp", "2t", "msl", "2t_quantile", "10si_mean"):
        np.testing.assert_array_equal(some[name], whole[name])
    np.testing.assert_allclose(some["10si"], np.hypot(whole["10u"], whole["10v"]), rtol=1e-6)
    np.testing.assert_array_equal(some.lsm[1, 2], oracle.analysis(planet / "region.zarr").lsm[0])
    assert "did you mean msl" in tl.refused(
        "forecast", *words, "--variables=mls", "--output=f.nc", status=2, build=tl.PLAIN
    )


def test_zarr_has_what_netcdf_has_and_replaces_only_itself(made):
    words, whole = made
    run("forecast", *words, THRESHOLDS, "--output=f.zarr", build=tl.SANITIZED)
    store = xr.open_zarr("f.zarr", consolidated=True, chunks=None, decode_timedelta=False)
    assert store["2t"].encoding["chunks"] == (1, 1, 9, 11)
    store.attrs["header_sha256"] = whole.attrs["header_sha256"]
    xr.testing.assert_identical(store.drop_vars("crs"), whole.drop_vars("crs"))
    assert store.crs.attrs == whole.crs.attrs

    again = [*words, "--variables=2t", "--output=f.zarr/"]
    run("forecast", *again)
    assert [path.name for path in Path().iterdir()] == ["f.zarr"] and not Path("f.zarr/tp").exists()
    Path("f.zarr/2t/notes.txt").touch()
    assert "edited since" in tl.refused("forecast", *again, build=tl.PLAIN)


def test_probabilities_in_grib(made, small):
    words, whole = made
    run("forecast", *words, THRESHOLDS, "--output=f.grib2", build=tl.SANITIZED)
    found = messages(
        "f.grib2",
        "shortName",
        "centre",
        "endStep",
        "probabilityType",
        "scaledValueOfLowerLimit",
        "scaleFactorOfLowerLimit",
    )
    assert {message["centre"] for message in found} == {255}
    assert {"2t", "tp", "10u", "msl"} <= {message["shortName"] for message in found}
    probabilities = [message for message in found if "probabilityType" in message]
    assert len(probabilities) == 2 * 4
    for message in probabilities:
        name = message["shortName"]
        limit = message["scaledValueOfLowerLimit"] / 10 ** message["scaleFactorOfLowerLimit"]
        shares = whole[f"{name}_probability"].sel(
            {f"{name}_threshold": limit}, method="nearest", tolerance=1e-9
        )
        np.testing.assert_allclose(
            message["values"], 100 * from_north(shares[message["endStep"] // 6 - 1]), atol=1e-4
        )
    assert any(message["values"].std() > 0 for message in probabilities)

    # They are no members of their variable.
    whole.to_netcdf("f.nc")
    rows = run("verify", small[1], "--forecasts=grib=f.grib2,nc=f.nc", "--variables=tp,10si")["scores"]
    grib, netcdf = ([row["crps"] for row in rows if row["model"] == name] for name in ("grib", "nc"))
    assert grib == pytest.approx(netcdf, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "keys", "tolerance"),
    [
        (
            ["--packing=ccsds", "--bits=12", "--centre=ecmf"],
            {"packingType": "grid_ccsds", "bitsPerValue": 12, "centre": 98},
            2**-11,
        ),
        (
            ["--packing=complex", "--centre=7", "--process=42"],
            {
                "packingType": "grid_complex_spatial_differencing",
                "centre": 7,
                "generatingProcessIdentifier": 42,
            },
            2**-20,
        ),
        (["--packing=ieee"], {"packingType": "grid_ieee", "generatingProcessIdentifier": 255}, 0),
    ],
)
def test_centre_process_and_packing(made, options, keys, tolerance):
    words, whole = made
    run("forecast", *words, *options, "--variables=10u", "--output=f.grib2", build=tl.SANITIZED)
    found = messages("f.grib2", "endStep", "number", *keys)
    assert len(found) == 6
    for message in found:
        assert {key: message[key] for key in keys} == keys
        expected = from_north(whole["10u"][message["endStep"] // 6 - 1, message["number"]]).astype(float)
        np.testing.assert_allclose(message["values"], expected, rtol=0, atol=tolerance * np.ptp(expected))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--output=p.csv"], "give --places"),
        (["--output=f.tif"], "end it in .nc, .grib2 or .zarr"),
        (["--output=f.nc", "--centre=7"], "are for GRIB"),
        (["--output=f.grib", "--centre=nowhere"], "WMO's number"),
    ],
)
def test_what_cannot_be_written(made, options, message):
    assert message in tl.refused("forecast", *made[0], *options, status=2, build=tl.PLAIN)
    assert not list(Path().iterdir())

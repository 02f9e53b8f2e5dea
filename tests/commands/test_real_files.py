"""Files of many producers: every value against xarray or ecCodes."""

import collections
import zipfile

import eccodes
import numpy as np
import pytest
import tl
import xarray as xr
from weather import Made, value

CF = {
    "era5-netcdf/era5_europe_2p5deg.nc": "msl vo_850",
    "era5-netcdf/era5_global_5deg.nc": "msl vo_850",
    "era5-netcdf/era5_namerica_2p5deg.nc": "msl vo_850",
    "era5-zarr/era5_msl_2025-2026_djf_2.5x2.5.zarr": "msl",
    "gfs-hrrr/gfs_10m_wind_1deg_20260805_20260822.nc": "10u 10v",
    "gfs-hrrr/hrrr_10m_wind_northeast_20260805_20260822.nc": "10u 10v",
    "static/hgt.sfc.nc": "orog",
    "static/landsea.nc": "LSMASK",
    "readers/1978_2021.nc": "100u 100v",
    "readers/AROME_MetCoOp_00_DEF_20160114_subset.nc": "10u 10v",
    "readers/era5.nc": "10u 10v 2t tp",
    "readers/era5_pressure_jan_2026.nc": " ".join(
        f"{p}_{n}" for p in "tuvz" for n in (1000, 300, 500, 700, 850)
    ),
    "readers/era_merapi_jan_2026.nc": "2t sshf zust",
}
GRIB = [
    "era5-uk/era5-2mt-2019-03-uk.grib",
    "meteonet/NW_masks.grib",
    "meteonet/arpege_10m_NW_20180501000000.grib",
    "meteonet/arpege_2m_NW_20180501000000.grib",
    "meteonet/arpege_PRECIP_NW_20180501000000.grib",
    "meteonet/arpege_P_sea_level_NW_20180501000000.grib",
    "static/flxf2006040100.grb",
    "static/sporog_159_4_gg_GAUSS.grb",
    "readers/era5-levels-members.grib",
    "readers/nam.t00z.awp21100.tm00.grib2",
    "readers/o96.grib2",
    "readers/reduced_gg.grib",
]


def with_xarray(path):
    if not zipfile.is_zipfile(path):
        return xr.open_dataset(path, engine="zarr" if path.is_dir() else "netcdf4")
    with zipfile.ZipFile(path) as archive:
        return xr.merge(
            [xr.open_dataset(archive.extract(name)) for name in archive.namelist()], compat="equals"
        )


@pytest.mark.parametrize("file", CF)
def test_xarray_gives_the_same_values(file):
    path = tl.shared(f"data/{file}")
    made, data = Made(path, "--winds=grid", build=tl.PLAIN), with_xarray(path)
    assert made.names == CF[file].split()
    north, east = xr.broadcast(
        *(data[a] if a in data.variables else data[b] for a, b in (("latitude", "lat"), ("longitude", "lon")))
    )
    order = made.order_of(north.values, east.values)
    assert len(order) == north.size
    for name, metadata in made.metadata.items():
        array = data[metadata.get("original_names", [name])[0]]
        if "pressure_level" in array.dims:
            array = array.sel(pressure_level=metadata["mars"]["levelist"])
        if "expver" in array.dims:
            array = array.sel(expver=1).fillna(array.sel(expver=5))
        times = [array[axis].values for axis in array.dims if "time" in axis]
        dates = np.searchsorted(made.dates, times[0]) if times else [0]
        assert len(dates) == made.report["dates"] - made.report["missing"]
        assert not times or (made.dates[dates] == times[0]).all()
        np.testing.assert_allclose(
            made[name][dates], array.values.reshape(len(dates), -1)[:, order], rtol=2e-7
        )


def messages(path, *keys):
    eccodes.codes_grib_multi_support_on()
    with open(path, "rb") as stream:
        while (handle := eccodes.codes_grib_new_from_file(stream)) is not None:
            eccodes.codes_set(handle, "missingValue", 1e30)
            values = eccodes.codes_get_values(handle)
            yield (
                handle,
                np.where(values == 1e30, np.nan, values),
                *(eccodes.codes_get(handle, key) for key in keys),
            )
            eccodes.codes_release(handle)
        eccodes.codes_grib_multi_support_reset_file(stream)
    eccodes.codes_grib_multi_support_off()


@pytest.mark.parametrize("file", GRIB)
def test_eccodes_gives_the_same_values(file):
    """Each message is one field of the dataset, at its date and member and under its name."""
    path = tl.shared(f"data/{file}")
    made, order, before, found = Made(path, "--winds=grid", build=tl.PLAIN), None, 0, collections.Counter()
    for handle, values, name, day, hour in messages(path, "shortName", "validityDate", "validityTime"):
        order = order or made.order_of(
            *(eccodes.codes_get_array(handle, key) for key in ("latitudes", "longitudes"))
        )
        text = f"{day // 10000}-{day // 100 % 100:02}-{day % 100:02}T{hour // 100:02}"
        date = 0 if "masks" in file else list(made.dates).index(np.datetime64(text))
        member = eccodes.codes_get(handle, "number") if "members" in file else 0
        if "PRECIP" in file:
            values, before = np.maximum(values - before, 0), values
        names = [
            own
            for own, metadata in made.metadata.items()
            if name in (own, *metadata.get("original_names", []))
            or (name == "unknown" and own.startswith("param"))
        ]
        fields = made.data[date, [made.names.index(own) for own in names], member]
        assert np.isclose(fields, values[order], rtol=2e-7, atol=0, equal_nan=True).all(1).any(), name
        found[date, member] += 1
    assert list(found.values()) == [len(made.names)] * (made.data.shape[0] * made.data.shape[2])


def test_a_value_is_the_stored_one_under_either_name():
    path = tl.shared("data/readers/AROME_MetCoOp_00_DEF_20160114_subset.nc")
    point = xr.open_dataset(path).isel(time=1, y=3, x=5)
    place, wind = (float(point.latitude), float(point.longitude)), complex(point.x_wind_10m, point.y_wind_10m)
    turned = wind * np.exp(-1j * np.sin(np.radians(63)) * np.radians(place[1] - 15))
    assert value(path, "x_wind_10m", place, "--date=2016-01-14 01:00")["value"] == pytest.approx(wind.real)
    assert value(path, "10u", place, "--date=2016011401")["value"] == pytest.approx(turned.real, abs=1e-3)


def test_what_is_no_dataset_is_described_with_the_reason():
    assert (
        "no grid_mapping"
        in tl.run("inspect", tl.shared("data/radar-fmi/fmi_20160928.nc"), build=tl.PLAIN)["no_dataset"]
    )
    folder = tl.shared("data/meteonet")
    assert "--regrid nearest" in tl.run("inspect", folder, build=tl.PLAIN)["no_dataset"]
    assert Made(folder, "--regrid=nearest").data.shape == (25, 11, 1, 4640)


def test_gfs_and_hrrr_fine_tune_despite_their_gaps():
    files = {name: next(tl.shared("data/gfs-hrrr").glob(f"{name}*.nc")) for name in ("gfs", "hrrr")}
    for name, path in files.items():
        tl.run("dataset", "create", path, f"--output={name}.zarr", build=tl.PLAIN)
    model = ["model={channels: 8, heads: 2, layers: 1}", "graph.mesh_level=2", "train={steps: 2, batch: 1}"]
    base = tl.run("train", f"global={files['gfs']}", *model, build=tl.PLAIN)["checkpoint"]
    tuned = [
        tl.run(
            "warmstart",
            base,
            f"global={globe}",
            f"domains.us.dataset={region}",
            "domains.us.thinning=4",
            model[2],
            build=tl.PLAIN,
        )
        for globe, region in (files.values(), ("gfs.zarr", "hrrr.zarr"))
    ]
    both = set.intersection(*(set(xr.open_dataset(path).time.values) for path in files.values()))
    step = np.timedelta64(6, "h")
    samples = sum(time - step in both and time + step in both for time in both)
    assert len(both) == 35 and f"from {samples} samples" in tuned[0]["log"]
    assert np.isfinite(tuned[0]["loss"]) and tl.same_tensors(
        tuned[0]["checkpoint"], tuned[1]["checkpoint"], "model."
    )

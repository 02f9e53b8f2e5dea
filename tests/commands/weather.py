"""Writes weather files with xarray and ecCodes, and reads what tl-dataset makes of them."""

import eccodes
import numpy as np
import tl
import xarray as xr
import zarr

START = np.datetime64("2020-01-01T00", "ns")
HOUR = np.timedelta64(1, "h")
AXES = ("time", "latitude", "longitude")


class Made:
    """A dataset that tl-dataset create wrote."""

    def __init__(self, *words, output="made.zarr", **options):
        self.report = tl.run("dataset", "create", *words, "--output", output, **options)
        self.group = zarr.open_group(output, mode="r")
        self.names, self.metadata = self.group.attrs["variables"], self.group.attrs["variables_metadata"]
        self.data, self.dates = self.group["data"][:], self.group["dates"][:]
        self.latitudes, self.longitudes = self.group["latitudes"][:], self.group["longitudes"][:]

    def __getitem__(self, name):
        """[date, point] of the first member."""
        return self.data[:, self.names.index(name), 0]

    def order_of(self, latitudes, longitudes):
        """For each of its points, the index of that place among the given ones."""

        def keys(north, east):
            return zip(np.round(np.ravel(north), 4), np.round(np.ravel(east) % 360, 4) % 360, strict=True)

        index = {key: i for i, key in enumerate(keys(latitudes, longitudes))}
        return [index[key] for key in keys(self.latitudes, self.longitudes)]


def fields(*names, hours=range(0, 24, 6), seed=0):
    """Random ones on a small grid, in the order that tlkit keeps."""
    coordinates = {
        "time": START + np.array(hours) * HOUR,
        "latitude": 50.0 - np.arange(4),
        "longitude": np.arange(-2.0, 3),
    }
    random = np.random.default_rng(seed)
    return xr.Dataset({name: (AXES, random.random((len(hours), 4, 5), "f4")) for name in names}, coordinates)


def flat(array):
    return array.values.reshape(array.shape[0], -1)


def message(values, sample="regular_ll_sfc_grib2", **keys):
    """The keys are set in their order. `values` may be a function of the handle."""
    handle = eccodes.codes_grib_new_from_samples(sample)
    for key, value in {"dataDate": 20200101, "dataTime": 0, **keys, "bitsPerValue": 24}.items():
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set_values(handle, np.ravel(values).astype(float))
    content = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return content


def box(north=50, south=47, west=0, east=4, **keys):
    """The keys of a grid of one degree. Its first point is (north, west), whichever corner that is."""
    return {
        "Ni": abs(east - west) + 1,
        "Nj": abs(north - south) + 1,
        "iScansNegatively": int(east < west),
        "jScansPositively": int(north < south),
        "latitudeOfFirstGridPointInDegrees": north,
        "longitudeOfFirstGridPointInDegrees": west,
        "latitudeOfLastGridPointInDegrees": south,
        "longitudeOfLastGridPointInDegrees": east,
        "iDirectionIncrementInDegrees": 1,
        "jDirectionIncrementInDegrees": 1,
        **keys,
    }


def decoded(content, *keys):
    handle = eccodes.codes_new_from_message(content)
    arrays = [eccodes.codes_get_array(handle, key) for key in keys]
    eccodes.codes_release(handle)
    return arrays


def value(path, variable, at, *words, build=tl.PLAIN):
    return tl.run("inspect", path, "--variable", variable, f"--at={at[0]},{at[1]}", *words, build=build)

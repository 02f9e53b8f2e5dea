"""Datasets and forecast files as xarray has them, for scoring with other people's code."""

import numpy as np
import xarray as xr
import zarr


def with_speed(data):
    return data.assign({"10si": np.hypot(data["10u"], data["10v"])}) if "10u" in data else data


def analysis(path):
    """Over time, y and x."""
    store = zarr.open_group(str(path), mode="r")
    shape = store.attrs["field_shape"]
    values = store["data"][:, :, 0].astype(float).reshape(*store["data"].shape[:2], *shape)
    places = {name: (("y", "x"), store[f"{name}s"][:].reshape(shape)) for name in ("latitude", "longitude")}
    fields = {name: (("time", "y", "x"), values[:, i]) for i, name in enumerate(store.attrs["variables"])}
    return with_speed(xr.Dataset(fields, {"time": store["dates"][:].astype("M8[ns]"), **places}))


def forecasts(paths):
    """Over start, lead (in hours) and what the files have."""
    parts = []
    for path in paths:
        data = xr.load_dataset(path, decode_timedelta=False)
        start = data.forecast_reference_time.values
        data = data.swap_dims(time="forecast_period").rename(forecast_period="lead")
        parts.append(data.reset_coords(drop=True).expand_dims(start=[start]).astype(float))
    return with_speed(xr.concat(parts, "start"))


def weights(data):
    """Of a regular grid."""
    return np.cos(np.radians(data.latitude)).reset_coords(drop=True)

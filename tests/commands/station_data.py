"""Forecast files of two models on different grids, and hourly reports of stations within them."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.interpolate import RegularGridInterpolator

STARTS = pd.date_range("2024-03-10", periods=8, freq="12h")
LEADS = [6, 12]
UNITS = {"2t": "K", "2d": "K", "10u": "m s-1", "10v": "m s-1", "msl": "Pa", "tp": "m"}
HOSTILE = "=1+1 \"<script>alert('x')</script>, Tromsø"


def model(folder, spacing, members, seed, starts=STARTS, north=64):
    """Writes a file for each start. Returns the fields over start, lead, member, latitude and longitude."""
    random = np.random.default_rng(seed)
    axes = {"latitude": np.arange(north, north - 8.1, -spacing), "longitude": np.arange(-4, 8.1, spacing)}
    shape = (len(starts), len(LEADS), members, *map(len, axes.values()))
    values = {
        "2t": random.normal(278, 2, shape),
        "2d": random.normal(270, 1, shape),
        "10u": random.normal(0, 6, shape),
        "10v": random.normal(-5, 6, shape),
        "msl": random.normal(101000, 300, shape),
        "tp": np.maximum(random.normal(0, 0.003, shape), 0),
    }
    dimensions = ("start", "lead", "number", *axes)
    data = xr.Dataset(
        {name: (dimensions, v.astype("f4"), {"units": UNITS[name]}) for name, v in values.items()},
        {"start": starts, "lead": LEADS, "number": range(members), **axes},
    )
    data["orog"] = (tuple(axes), random.uniform(0, 800, shape[3:]).astype("f4"), {"units": "m"})
    data["lsm"] = (tuple(axes), (random.random(shape[3:]) < 0.6).astype("f4"), {"units": "1"})
    folder.mkdir()
    for start in starts:
        write_start(data.sel(start=start), folder / f"{start:%Y%m%d%H}.nc")
    return data


def write_start(data, path):
    times = data.start.values + data.lead.values.astype("m8[h]")
    data = data.rename(start="forecast_reference_time", lead="time").assign_coords(time=times)
    data["time_bnds"] = (("time", "ends"), np.stack([times - np.timedelta64(6, "h"), times], 1))
    data.time.attrs = {"bounds": "time_bnds"}
    data.time.encoding = {"units": "hours since 2024-01-01"}
    data.forecast_reference_time.attrs = {"standard_name": "forecast_reference_time"}
    data.number.attrs = {"standard_name": "realization"}
    data.tp.attrs["cell_methods"] = "time: sum"
    data.to_netcdf(path, format="NETCDF3_64BIT")


def reports():
    """In the units in which people write them, with few enough decimals for any format."""
    random = np.random.default_rng(5)
    places = pd.DataFrame(
        {
            "station": [str(1001 + i) for i in range(12)],
            "latitude": random.uniform(56.1, 63.9, 12).round(3),
            "longitude": random.uniform(-3.9, 7.9, 12).round(3),
            "elevation": random.integers(0, 1200, 12).astype(float),
        }
    )
    times = pd.DataFrame({"time": pd.date_range("2024-03-09T19", "2024-03-14", freq="h")})
    table = times.merge(places, how="cross")[[*places, "time"]]
    count = len(table)
    table["2t (degC)"] = random.normal(4, 3, count).round(1)
    table["2r (%)"] = random.uniform(40, 100, count).round()
    table["10si (m/s)"] = random.gamma(4, 2, count).round(1)
    table["10wdir (degrees)"] = random.integers(1, 361, count).astype(float)
    table["msl (hPa)"] = random.normal(1010, 3, count).round(1)
    table["tp (mm) (1h)"] = np.maximum(random.normal(-0.3, 0.8, count), 0).round(1)
    return table


def at_stations(field, places):
    """Bilinear, by SciPy."""
    field = field.transpose("latitude", "longitude", ...)
    interpolate = RegularGridInterpolator(
        (field.latitude.values, field.longitude.values), field.values.astype(float)
    )
    values = interpolate(np.stack([places.latitude, places.longitude], 1))
    others = {name: field[name] for name in field.dims[2:]}
    return xr.DataArray(values, {"station": places.station.values, **others}, ("station", *others))


def forecasts(data, table):
    """What a model says of each reported variable, over station, start, lead and number."""
    places = table.drop_duplicates("station")
    at = xr.Dataset({name: at_stations(data[name], places) for name in [*UNITS, "orog"]})
    rise = xr.DataArray(places.elevation.values, {"station": places.station.values}) - at.orog

    def vapour(kelvin):
        return np.exp(17.502 * (kelvin - 273.16) / (kelvin - 32.19))

    at["2r"] = 100 * vapour(at["2d"]) / vapour(at["2t"])
    at["2t"] = at["2t"] - 0.0065 * rise.fillna(0)
    at["10si"] = np.hypot(at["10u"], at["10v"])
    at["10wdir"] = np.degrees(np.arctan2(-at["10u"], -at["10v"]))
    return at


def truths(table, lead):
    """In the models' units, over station and start."""
    data = table.set_index(["station", "time"]).rename(columns=lambda name: name.split()[0]).to_xarray()
    data["2t"] += 273.15
    data["msl"] *= 100
    data["tp_12h"] = data.tp.rolling(time=12).sum().round(6) / 1000
    data["tp"] = data.tp.rolling(time=6).sum().round(6) / 1000
    data["10wdir"] = data["10wdir"].where(data["10si"] >= 3)
    return (
        data.reindex(time=STARTS + np.timedelta64(lead, "h")).rename(time="start").assign_coords(start=STARTS)
    )

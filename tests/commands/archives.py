"""Small archives of MLPP-47, which ecCodes writes as HARMONIE and CERRA do, and the globe around them.

The weather is a function of place and time. The saturation pressures are those of Bolton (1980) over water
and of Murphy and Koop (2005) over ice, so they share no constants with tlkit's."""

import eccodes
import numpy as np
import xarray as xr
from test_grib_files import cone_turn
from weather import AXES, HOUR, START

LEVELS = (50, 100, 150, 200, 250, 300, 400, 500, 700, 850, 925, 1000)
HOURS = range(0, 48, 6)
GRAVITY = 9.80665
ROWS, COLUMNS = 8, 9
MAP = {
    "Nx": COLUMNS,
    "Ny": ROWS,
    "latitudeOfFirstGridPointInDegrees": 38,
    "longitudeOfFirstGridPointInDegrees": 5,
    "LoVInDegrees": 0,
    "Latin1InDegrees": 50,
    "Latin2InDegrees": 50,
    "DxInMetres": 400_000,
    "DyInMetres": 400_000,
    "jScansPositively": 1,
    "uvRelativeToGrid": 1,
}


def over_water(t):
    return 611.2 * np.exp(17.67 * (t - 273.15) / (t - 29.65))


def over_ice(t):
    return np.exp(28.9074 - 6143.7 / t)


def over_mixed_phase(t):
    liquid = np.clip((t - 250.16) / 23, 0, 1) ** 2
    return liquid * over_water(t) + (1 - liquid) * over_ice(t)


def vapour_pressure(q, pressure):
    return pressure * q / (0.622 + 0.378 * q)


def weather(latitudes, longitudes, hour):
    """The variables of MLPP-47 in ECMWF's units, and the relative humidities as fractions."""
    north, east = np.radians(latitudes), np.radians(longitudes)

    def wave(phase, hour=hour):
        return np.cos(north) * np.sin(3 * east + 2 * north + phase + hour / 9)

    ground = 400 * (1 + wave(1, hour=0))
    f = {"z": GRAVITY * ground, "lsm": (1 + wave(2, hour=0)) / 2, "msl": 101300 + 1500 * wave(0)}
    f |= {"10u": 2 + 7 * wave(1), "10v": 6 * wave(2.5), "2t": 250 + 40 * np.cos(north) + 5 * wave(3)}
    f |= {"sp": f["msl"] - 11 * ground, "skt": f["2t"] + 2 * wave(4), "2d": f["2t"] - 4 - 3 * wave(5)}
    f |= {"tp": 0.004 * np.maximum(wave(6), 0), "2r": over_water(f["2d"]) / over_water(f["2t"])}
    for level in LEVELS:
        t = 205 + 0.06 * level + 20 * np.cos(north) + 5 * wave(level)
        r = (0.55 + 0.4 * wave(level + 1)) * min(1, (level / 300) ** 2)
        vapour = r * over_mixed_phase(t)
        f |= {f"t_{level}": t, f"r_{level}": r, f"q_{level}": 0.622 * vapour / (100 * level - 0.378 * vapour)}
        f |= {f"u_{level}": 8 + 12 * wave(level + 2), f"v_{level}": 10 * wave(level + 3)}
        f[f"z_{level}"] = 70000 * np.log(1013 / level) + 1200 * wave(level + 4)
    return f


def write_globe(path):
    latitudes, longitudes = np.arange(90.0, -91, -10), np.arange(0.0, 360, 10)
    dates = [weather(*np.meshgrid(latitudes, longitudes, indexing="ij"), hour) for hour in HOURS]
    names = [name for name in dates[0] if name != "2r" and not name.startswith("r_")]
    data = {name: (AXES, np.array([date[name] for date in dates], "f4")) for name in names}
    axes = {"time": START + np.array(HOURS) * HOUR, "latitude": latitudes, "longitude": longitudes}
    xr.Dataset(data, axes).to_netcdf(path)
    return path


class Archive:
    """One file of messages on a Lambert grid, whose axes are turned by up to 40 degrees."""

    def __init__(self, path, sample, **keys):
        self.stream, self.handle = open(path, "wb"), eccodes.codes_grib_new_from_samples(sample)  # noqa: SIM115
        for key, value in {**keys, **MAP, "bitsPerValue": 24}.items():
            eccodes.codes_set(self.handle, key, value)
        eccodes.codes_set_values(self.handle, np.arange(ROWS * COLUMNS, dtype=float))
        self.places = [eccodes.codes_get_array(self.handle, key) for key in ("latitudes", "longitudes")]
        self.turn = cone_turn({**MAP, "gridType": "lambert"}, self.places[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()
        eccodes.codes_release(self.handle)

    def along_grid(self, u, v):
        wind = (u + 1j * v) * np.exp(-1j * self.turn)
        return wind.real, wind.imag

    def add(self, values, start, **keys):
        """`start` is the hour at which the forecast starts."""
        day = np.datetime_as_string(START + start * HOUR, "D").replace("-", "")
        for key, value in {"dataDate": int(day), "dataTime": start % 24 * 100, **keys}.items():
            eccodes.codes_set(self.handle, key, value)
        eccodes.codes_set_values(self.handle, values)
        eccodes.codes_write(self.handle, self.stream)


def write_harmonie(path, centre):
    """Forecasts of 12 hours, with rain, snow and graupel summed from their start, and the rate of rain
    beside them. Returns the places."""
    with Archive(path, "GRIB1", centre=centre, table2Version=253, gridType="lambert") as archive:

        def add(values, parameter, kind=105, level=0, summed=False):
            when = (
                {"timeRangeIndicator": 4, "P1": 0, "P2": lead}
                if summed
                else {"timeRangeIndicator": 0, "P1": lead}
            )
            archive.add(
                values,
                start,
                indicatorOfParameter=parameter,
                indicatorOfTypeOfLevel=kind,
                level=level,
                **when,
            )

        for hour in HOURS:
            lead = 6 if hour % 12 == 0 else 12
            start, f = hour - lead, weather(*archive.places, hour)
            for name, parameter in {"z": 6, "lsm": 81, "sp": 1, "skt": 11}.items():
                add(f[name], parameter)
            add(f["msl"], 1, kind=103)
            add(f["2t"], 11, level=2)
            add(f["2r"], 52, level=2)
            for parameter, values in zip((33, 34), archive.along_grid(f["10u"], f["10v"]), strict=True):
                add(values, parameter, level=10)

            fallen = 1000 * sum(weather(*archive.places, h)["tp"] for h in range(start + 6, hour + 1, 6))
            for parameter, share in {181: 0.6, 184: 0.3, 201: 0.1}.items():
                add(share * fallen, parameter, summed=True)
            add(f["tp"] / 20, 181)

            for level in LEVELS:
                u, v = archive.along_grid(f[f"u_{level}"], f[f"v_{level}"])
                fields = {6: f[f"z_{level}"], 11: f[f"t_{level}"], 52: f[f"r_{level}"], 33: u, 34: v}
                for parameter, values in fields.items():
                    add(values, parameter, kind=100, level=level)
        return archive.places


def write_cerra(path):
    """Analyses, and forecasts of six hours for the precipitation. Returns the places."""
    keys = {"centre": 82, "tablesVersion": 23, "productionStatusOfProcessedData": 10, "shapeOfTheEarth": 6}
    grid = {"gridDefinitionTemplateNumber": 30, "numberOfDataPoints": ROWS * COLUMNS, "LaDInDegrees": 50}
    with Archive(path, "GRIB2", **keys, **grid) as archive:

        def add(values, start, code, kind=1, level=0, **when):
            numbers = dict(zip(("discipline", "parameterCategory", "parameterNumber"), code, strict=True))
            surface = {"typeOfFirstFixedSurface": kind, "scaleFactorOfFirstFixedSurface": 0}
            archive.add(values, start, **numbers, **surface, scaledValueOfFirstFixedSurface=level, **when)

        for hour in HOURS:
            f = weather(*archive.places, hour)
            for name, code in {"lsm": (2, 0, 0), "sp": (0, 3, 0), "skt": (0, 0, 17)}.items():
                add(f[name], hour, code)
            add(f["z"] / GRAVITY, hour, (0, 3, 5))
            add(f["msl"], hour, (0, 3, 0), kind=101)
            add(f["2t"], hour, (0, 0, 0), 103, 2)
            add(100 * f["2r"], hour, (0, 1, 1), 103, 2)
            add(np.hypot(f["10u"], f["10v"]), hour, (0, 2, 1), 103, 10)
            add(np.degrees(np.arctan2(-f["10u"], -f["10v"])) % 360, hour, (0, 2, 0), 103, 10)
            for level in LEVELS:
                u, v = archive.along_grid(f[f"u_{level}"], f[f"v_{level}"])
                fields = {(0, 3, 4): f[f"z_{level}"], (0, 0, 0): f[f"t_{level}"], (0, 2, 2): u, (0, 2, 3): v}
                for code, values in {**fields, (0, 1, 1): 100 * f[f"r_{level}"]}.items():
                    add(values, hour, code, 100, 100 * level)

        for hour in HOURS:
            when = {
                "productDefinitionTemplateNumber": 8,
                "typeOfStatisticalProcessing": 1,
                "stepRange": "0-6",
            }
            add(1000 * weather(*archive.places, hour)["tp"], hour - 6, (0, 1, 52), **when)
        return archive.places

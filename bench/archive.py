"""Archives of synthetic fields on pressure levels, in GRIB and in netCDF, for the benchmarks of datasets."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import eccodes
import netCDF4
import numpy as np

START = datetime(2000, 1, 1)
STEP = timedelta(hours=6)


@dataclass
class Archive:
    """Its dates are numbered from 0. The grid is a regular one from pole to pole, or else N320."""

    parameters: str  # one letter each
    levels: tuple[int, ...]
    shape: tuple[int, int] | None  # rows and columns; None for N320, which only GRIB can hold

    @property
    def names(self) -> list[str]:
        """Of the variables."""
        return [f"{parameter}_{level}" for parameter in self.parameters for level in self.levels]

    @property
    def points(self) -> int:
        """In one field."""
        return self.shape[0] * self.shape[1] if self.shape else 542_080

    @cached_property
    def patterns(self) -> Any:
        """[variable, point]: waves with a little noise, which compress about as well as analyses do."""
        random = np.random.default_rng(0)
        numbers = random.uniform(50, 500, (len(self.names), 1)).astype("f4")
        waves = np.sin(numbers * np.linspace(0, 6, self.points, dtype="f4"))
        return 250 + 10 * waves + random.standard_normal(waves.shape, "f4") / 10

    def truth(self, date: int) -> Any:
        """[variable, point]"""
        return np.roll(self.patterns, 7 * date, 1)

    def write_netcdf(self, path: Path, dates: list[int]) -> None:
        """Deflated, as the Climate Data Store writes them."""
        assert self.shape
        rows, columns = self.shape
        axes = {
            "valid_time": (6 * np.array(dates), f"hours since {START}", "time"),
            "pressure_level": (np.array(self.levels), "hPa", "air_pressure"),
            "latitude": (np.linspace(90, -90, rows), "degrees_north", "latitude"),
            "longitude": (np.arange(columns) * 360 / columns, "degrees_east", "longitude"),
        }
        values = np.array([self.truth(date) for date in dates])
        values = values.reshape(len(dates), len(self.parameters), len(self.levels), rows, columns)
        with netCDF4.Dataset(path, "w") as file:
            for name, (numbers, units, standard_name) in axes.items():
                file.createDimension(name, len(numbers))
                axis = file.createVariable(name, "f8", name)
                axis[:], axis.units, axis.standard_name = numbers, units, standard_name
            file["pressure_level"].long_name = "pressure"
            for index, name in enumerate(self.parameters):
                variable = file.createVariable(name, "f4", tuple(axes), compression="zlib", complevel=1)
                variable[:] = values[:, index]

    def new_message(self) -> Any:
        """A handle of ecCodes on the grid."""
        if not self.shape:
            return eccodes.codes_grib_new_from_samples("reduced_gg_pl_320_grib2")
        rows, columns = self.shape
        handle = eccodes.codes_grib_new_from_samples("regular_ll_pl_grib2")
        eccodes.codes_set_key_vals(
            handle,
            f"Ni={columns},Nj={rows},latitudeOfFirstGridPoint=90000000,latitudeOfLastGridPoint=-90000000,"
            f"longitudeOfFirstGridPoint=0,longitudeOfLastGridPoint={round(360e6 - 360e6 / columns)},"
            f"iDirectionIncrement={round(360e6 / columns)},jDirectionIncrement={round(180e6 / (rows - 1))}",
        )
        return handle

    def write_grib(self, path: Path, dates: list[int]) -> None:
        """GRIB 2 of 16 bits."""
        handle = self.new_message()
        with path.open("wb") as file:
            for date in dates:
                when = START + date * STEP
                for name, values in zip(self.names, self.truth(date), strict=True):
                    eccodes.codes_set_key_vals(
                        handle,
                        f"shortName={name[0]},level={name[2:]},dataDate={when:%Y%m%d},"
                        f"dataTime={when.hour * 100},bitsPerValue=16",
                    )
                    eccodes.codes_set_values(handle, values)
                    eccodes.codes_write(handle, file)
        eccodes.codes_release(handle)

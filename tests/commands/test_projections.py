"""Every map of CF and other maps of PROJ, against pyproj: places, winds, GRIB, and forecasts."""

from pathlib import Path

import h5py
import numpy as np
import pyproj
import pytest
import tl
import xarray as xr
from test_grib_files import write
from test_misread import TINY, globe, made, refusal
from weather import HOUR, START, decoded, message, value

ROWS, COLUMNS, STEP = 6, 7, 2000.0
U, V = np.random.default_rng(0).normal(size=(2, 4, ROWS, COLUMNS)).astype("f4")
SWISS = "somerc +lat_0=46.9524055556 +lon_0=7.4395833333 +x_0=2600000 +y_0=1200000 +ellps=bessel"
# A PROJ string, and the longitude and latitude at which the grid starts.
CF_MAPS = {
    "albers_conical_equal_area": ("aea +lat_1=-26 +lat_2=-29 +lat_0=-28 +lon_0=153 +ellps=GRS80", 140, -38),
    "azimuthal_equidistant": ("aeqd +lat_0=50 +lon_0=10 +x_0=1e5 +R=6371000", 40, 65),
    "geostationary": ("geos +h=35785831 +lon_0=9.5 +sweep=x +ellps=WGS84", 30, 50),
    "lambert_azimuthal_equal_area": ("laea +lat_0=54.9 +lon_0=-2.5 +ellps=WGS84", 30, 65),
    "lambert_cylindrical_equal_area": ("cea +lat_ts=30 +lon_0=20 +ellps=WGS84", 10, 50),
    "oblique_mercator": ("omerc +lat_0=4 +lonc=115 +alpha=53 +gamma=53 +k=0.9998 +ellps=GRS80", 117, 5),
    "orthographic": ("ortho +lat_0=40 +lon_0=-10 +R=6371000", 20, 60),
    "sinusoidal": ("sinu +lon_0=5 +R=6371007", 35, 50),
    "stereographic": ("stere +lat_0=56 +lon_0=10.5666 +k=0.99 +ellps=WGS84", 14, 57),
    "transverse_mercator": ("tmerc +lat_0=49 +lon_0=-2 +k=0.9996 +x_0=4e5 +y_0=-1e5 +ellps=airy", -7, 57),
    "vertical_perspective": ("nsper +lat_0=45 +lon_0=0 +h=3e6 +R=6371000", 12, 52),
}
OTHER_MAPS = {
    "swiss": (SWISS, 8, 47),
    "dutch": ("sterea +lat_0=52.156 +lon_0=5.387 +k=0.9999079 +x_0=155000 +y_0=463000 +ellps=bessel", 5, 52),
    "utm": ("utm +zone=33 +south +datum=WGS84", 17, -20),
    "french": ("lcc +lat_1=46.8 +lat_0=46.8 +lon_0=2.337 +k_0=0.99987742 +x_0=6e5 +ellps=clrk80ign", 6, 44),
    "gnomonic": ("gnom +lat_0=44.7914N +lon_0=10d30'E +R=6371000", 12, 45),
    "plate": ("eqc +lat_ts=45 +lon_0=10 +R=6371000", 12, 45),
}


class Map:
    """A small grid, and by pyproj its places."""

    def __init__(self, text, east, north):
        self.text = f"+proj={text}"
        self.proj = pyproj.Proj(self.text)
        left, bottom = np.round(self.proj(east, north))
        self.x, self.y = left + STEP * np.arange(COLUMNS), bottom + STEP * np.arange(ROWS)
        self.east, self.north = self.places()

    def places(self, dx=0, dy=0):
        return self.proj(*np.meshgrid(self.x + dx, self.y + dy), inverse=True)

    def winds(self):
        """Eastward plus i times northward, on a sphere."""
        total = 0
        for part, shift in ((U, (1, 0)), (V, (0, 1))):
            azimuth = pyproj.Geod(ellps="sphere").inv(self.east, self.north, *self.places(*shift))[0]
            total = total + part * 1j * np.exp(-1j * np.radians(azimuth))
        return total.reshape(4, -1)

    def data(self, mapping):
        axes = {
            "time": START + np.arange(4) * 6 * HOUR,
            "y": ("y", self.y, {"units": "m"}),
            "x": ("x", self.x, {"units": "m"}),
        }
        winds = {
            f"{axis}_wind_10m": (tuple(axes), part, {"units": "m/s", "grid_mapping": "crs"})
            for axis, part in (("x", U), ("y", V))
        }
        return xr.Dataset({**winds, "crs": ((), 0, mapping)}, axes)

    def assert_placed(self, path):
        at = (self.north[1, 5], self.east[1, 5])
        found = value(path, "x_wind_10m", at, "--date=2020-01-01T00")
        assert [found["latitude"], found["longitude"]] == pytest.approx([at[0], at[1] % 360], abs=1e-7)
        assert found["value"] == pytest.approx(U[0, 1, 5])

    def assert_read(self, path, tolerance=1e-7):
        result = made(path, "--overwrite", "--jobs=1")
        order = slice(None, None, -1 if np.ptp(self.north[0]) == np.ptp(self.east[:, 0]) == 0 else 1)
        np.testing.assert_allclose(result.latitudes, self.north[order].ravel(), atol=tolerance, rtol=0)
        np.testing.assert_allclose(result.longitudes, self.east[order].ravel() % 360, atol=tolerance, rtol=0)

        # A conformal map of an ellipsoid is up to 0.2 degrees out of true on the sphere.
        expected = self.winds().reshape(U.shape)[:, order].reshape(4, -1)
        found = result["10u"] + 1j * result["10v"]
        np.testing.assert_allclose(found, expected, atol=1e-3 if "+R=" in self.text else 0.015)


def without_text(crs):
    return {key: entry for key, entry in crs.to_cf().items() if key != "crs_wkt"}


@pytest.mark.parametrize("name", CF_MAPS)
def test_each_map_of_cf_gives_places_and_winds(name):
    grid = Map(*CF_MAPS[name])
    if name == "oblique_mercator":
        mapping = {
            "azimuth_of_central_line": 53,
            "latitude_of_projection_origin": 4,
            "grid_mapping_name": name,
        }
        mapping |= {"longitude_of_projection_origin": 115, "scale_factor_at_projection_origin": 0.9998}
        mapping |= {"semi_major_axis": 6378137, "inverse_flattening": 298.257222101}
    elif name == "vertical_perspective":
        mapping = {"latitude_of_projection_origin": 45, "longitude_of_projection_origin": 0}
        mapping |= {"grid_mapping_name": name, "perspective_point_height": 3e6, "earth_radius": 6371000}
    else:
        mapping = without_text(grid.proj.crs)
    assert mapping["grid_mapping_name"] == name
    grid.data(mapping).to_netcdf("attributes.nc")
    grid.assert_read("attributes.nc")
    grid.data({"proj4": grid.text}).to_netcdf("string.nc")
    grid.assert_placed("string.nc")


@pytest.mark.parametrize("name", OTHER_MAPS)
@pytest.mark.filterwarnings("ignore:angle from rectified")
def test_other_maps_are_read_from_their_text(name):
    """pyproj's attributes for the Swiss and the French map say less than its text."""
    grid = Map(*OTHER_MAPS[name])
    grid.data({"proj4": grid.text}).to_netcdf("string.nc")
    grid.assert_read("string.nc")
    grid.data(grid.proj.crs.to_cf()).to_netcdf("text.nc")
    grid.assert_placed("text.nc")


def test_well_known_text_needs_no_database_and_opens_no_file(tmp_path):
    crs = pyproj.CRS(3067)
    grid = Map("utm +zone=35 +ellps=GRS80", 25, 62)
    for version in ("WKT1_GDAL", "WKT2_2019"):
        grid.data({"spatial_ref": crs.to_wkt(version)}).to_netcdf(f"{version}.nc")
        words = [f"{version}.nc", "--variable=10u", "--date=2020-01-01T00", "--at=62,25"]
        found = tl.run("inspect", *words, env={"PROJ_DATA": str(tmp_path)}, build=tl.PLAIN)
        assert found["latitude"] == pytest.approx(grid.north[0, 0], abs=1e-7) and found["log"] == ""

    inner = crs.to_wkt("WKT1_GDAL")[:-1] + ',EXTENSION["PROJ4","+proj=merc +nadgrids=shift.gsb"]]'
    grid.data({"crs_wkt": inner}).to_netcdf("in.nc")
    assert "has +nadgrids" in refusal("in.nc")


def test_the_angles_of_a_satellite_and_another_prime_meridian():
    grid = Map(*CF_MAPS["geostationary"])
    data = grid.data(without_text(grid.proj.crs))
    angles = {axis: (axis, data[axis].values / 35785831, {"units": "rad"}) for axis in "xy"}
    data.assign_coords(angles).to_netcdf("angles.nc")
    grid.assert_read("angles.nc")

    grid = Map(*CF_MAPS["sinusoidal"])
    paris = {"longitude_of_prime_meridian": 2, "longitude_of_projection_origin": 3}
    grid.data(without_text(grid.proj.crs) | paris).to_netcdf("paris.nc")
    grid.assert_read("paris.nc")


def test_listed_places_show_that_the_axes_are_skewed():
    grid = Map(*CF_MAPS["sinusoidal"])
    data = grid.data({}).assign_coords(lat=(("y", "x"), grid.north), lon=(("y", "x"), grid.east))
    data.isel(y=slice(None, None, -1), x=slice(None, None, -1)).transpose("time", "x", "y").to_netcdf("in.nc")
    grid.assert_read("in.nc")


def grib_keys(name, grid, downwards):
    row = -1 if downwards else 0
    first = {
        "latitudeOfFirstGridPointInDegrees": grid.north[row, 0],
        "longitudeOfFirstGridPointInDegrees": grid.east[row, 0] % 360,
        "Dx": 2000000,
        "Dy": 2000000,
    }
    if name == "albers_conical_equal_area":
        return 31, {"shapeOfTheEarth": 4, "LoV": 153000000, "Latin1": -26000000, "Latin2": -29000000, **first}
    if name == "lambert_azimuthal_equal_area":
        origin = {"standardParallel": 54900000, "centralLongitude": -2500000}
        return 140, {"shapeOfTheEarth": 5, **origin, **first}
    ends = {"X1": grid.x[0], "Y1": grid.y[row], "X2": grid.x[-1], "Y2": grid.y[-1 - row]}
    lengths = {
        key: int(100 * metres)
        for key, metres in {**ends, "XR": 4e5, "YR": -1e5, "Di": STEP, "Dj": STEP}.items()
    }
    origin = {"LaR": 49000000, "LoR": -2000000, "scaleFactorAtReferencePoint": 0.9996}
    return 12, {"shapeOfTheEarth": 9, **origin, **lengths}


@pytest.mark.parametrize(
    "name", ["albers_conical_equal_area", "lambert_azimuthal_equal_area", "transverse_mercator"]
)
def test_grib_maps_that_eccodes_does_not_place(name):
    grid = Map(*CF_MAPS[name])
    template, keys = grib_keys(name, grid, downwards=True)
    header = {"gridDefinitionTemplateNumber": template, "Ni": COLUMNS, "Nj": ROWS, "numberOfDataPoints": 42}
    header |= {**keys, "resolutionAndComponentFlags": 0b111000, "scanningMode": 0}
    fields = [
        message(part[date, ::-1], **header, shortName=short_name, dataTime=600 * date)
        for short_name, part in (("10u", U), ("10v", V))
        for date in range(4)
    ]
    grid.assert_read(write("in.grib", *fields), tolerance=1e-5)

    if name == "transverse_mercator":
        upwards = message(U[0], **header | {"scanningMode": 64})
        assert "do not lead from its first point to its last" in refusal(write("wrong.grib", upwards))
        offset = message(U[0], **header | {"scanningMode": 0b1100})
        assert "offsets of half a cell" in refusal(write("offset.grib", offset))


def odim(path, grid, **changes):
    corners = {}
    for name, dx, dy in (("LL", 0, 0), ("UL", 0, ROWS), ("UR", COLUMNS, ROWS), ("LR", COLUMNS, 0)):
        at = grid.proj(grid.x[0] + STEP * (dx - 0.5), grid.y[0] + STEP * (dy - 0.5), inverse=True)
        corners |= {f"{name}_lon": at[0], f"{name}_lat": at[1]}
    with h5py.File(path, "w") as file:
        file.create_group("what").attrs.update(object="COMP", date="20200101", time="000000", gain=1.0)
        where = {"projdef": grid.text, "xscale": STEP, "yscale": STEP, **corners, **changes}
        file.create_group("where").attrs.update(where)
        file["dataset1/data1/data"] = np.abs(U[0, ::-1])
        file["dataset1/data1"].attrs["quantity"] = "RATE"  # where DMI has it


@pytest.mark.parametrize("name", ["swiss", "dutch", "gnomonic", "stereographic", "azimuthal_equidistant"])
def test_odim_composites_on_any_map(name):
    grid = Map(*(OTHER_MAPS | CF_MAPS)[name])
    odim("in.h5", grid)
    found = tl.run("inspect", "in.h5", f"--at={grid.north[1, 5]},{grid.east[1, 5]}", build=tl.PLAIN)
    assert (found["row"], found["column"], found["value"]) == (4, 5, pytest.approx(abs(U[0, 1, 5])))
    assert [found["latitude"], found["longitude"]] == pytest.approx(
        [grid.north[1, 5], grid.east[1, 5]], abs=1e-7
    )


def test_odim_corners_that_contradict_the_projection_give_no_places():
    odim("in.h5", Map(*CF_MAPS["sinusoidal"]), projdef="+proj=laea +lat_0=50 +lon_0=100", xscale=500.0)
    report = tl.run("inspect", "in.h5", build=tl.PLAIN)
    assert not report["has_places"] and "corners disagree" in report["log"]


def test_a_forecast_has_the_mapping_of_its_data():
    """The second grid has uneven steps, as the UKV's has, and reaches the model as an Anemoi dataset."""
    model = tl.run("train", f"global={globe('globe.nc', u10='m/s', v10='m/s')}", *TINY, build=tl.PLAIN)
    azimuthal, swiss = Map(*CF_MAPS["lambert_azimuthal_equal_area"]), Map(*OTHER_MAPS["swiss"])
    swiss.x[-1] += 500
    mapping = without_text(azimuthal.proj.crs)
    azimuthal.data(mapping).to_netcdf("azimuthal.nc")
    swiss.data({"proj4": swiss.text}).to_netcdf("swiss.nc")
    made("swiss.nc", output="swiss.zarr")

    for grid, path in ((azimuthal, "azimuthal.nc"), (swiss, "swiss.zarr")):
        words = [f"domains.a.dataset={path}", "domains.a.mesh_level=2", "data.check_statistics=false"]
        run = tl.run("warmstart", model["checkpoint"], *words, "train.steps=0", build=tl.PLAIN)
        words = ["--date=2020-01-01T06", "--steps=1", "--region-only", f"--output={path}.nc"]
        tl.run("forecast", run["checkpoint"], *words, build=tl.PLAIN)
        with xr.open_dataset(f"{path}.nc", decode_timedelta=False) as file:
            np.testing.assert_allclose(file.x, grid.x, atol=0.01)
            np.testing.assert_allclose(file.y, grid.y, atol=0.01)
            written = pyproj.Proj(pyproj.CRS.from_cf(file.crs.attrs))
            np.testing.assert_allclose(
                written(*np.meshgrid(file.x, file.y), inverse=True), grid.places(), atol=1e-7
            )
            assert grid is swiss or {key: file.crs.attrs[key] for key in mapping} == mapping

        if grid is azimuthal:
            tl.run("forecast", run["checkpoint"], *words[:-1], "--output=f.grib2", build=tl.PLAIN)
            keys = ("gridDefinitionTemplateNumber", "latitudes", "longitudes")
            template, north, east = decoded(Path("f.grib2").read_bytes(), *keys)
            assert template[0] == 140
            np.testing.assert_allclose([north, east], [grid.north.ravel(), grid.east.ravel()], atol=1e-5)


def test_files_share_a_map_only_if_its_axes_and_its_mapping_are_the_same():
    grid = Map(*CF_MAPS["sinusoidal"])
    mapping = without_text(grid.proj.crs)
    data = grid.data(mapping)
    data.isel(time=[0, 1]).to_netcdf("early.nc")
    data.isel(time=[2, 3]).transpose("time", "x", "y").to_netcdf("early_transposed.nc")
    grid.assert_read("earl*.nc")
    grid.data(mapping | {"false_easting": 9000}).isel(time=[2, 3]).to_netcdf("moved.nc")
    assert "another grid" in refusal("early.nc", "moved.nc")

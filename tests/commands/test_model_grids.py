"""Staggered winds, WRF's files and ICON's grid."""

import shutil
from pathlib import Path

import numpy as np
import pyproj
import pytest
import tl
import xarray as xr
from test_grib_files import write
from test_misread import TINY, globe, made, refusal
from weather import HOUR, START, decoded, message, value

RANDOM = np.random.default_rng(0)
ROWS, COLUMNS = 6, 7
U, V, T = RANDOM.normal(size=(3, ROWS, COLUMNS))
ROTATED = pyproj.Proj("+proj=ob_tran +o_proj=eqc +o_lat_p=40 +lon_0=10 +R=57.29577951308232")


def turn(proj, x, y, step):
    """The direction of x, as eastward plus i times northward."""
    azimuth = pyproj.Geod(ellps="sphere").inv(*proj(x, y, inverse=True), *proj(x + step, y, inverse=True))[0]
    return 1j * np.exp(-1j * np.radians(azimuth))


def cosmo(name, values, east=0.0, north=0.0):
    """GRIB 1, which rounds the corners. `east` and `north` are the field's offsets in cells."""
    step, west, south = 0.0625, 12 + east * 0.0625, -5 + north * 0.0625
    keys = {
        "Ni": COLUMNS,
        "Nj": ROWS,
        "resolutionAndComponentFlags": 8,
        "scanningMode": 64,
        "latitudeOfSouthernPoleInDegrees": -40,
        "longitudeOfSouthernPoleInDegrees": 10,
        "latitudeOfFirstGridPointInDegrees": south,
        "longitudeOfFirstGridPointInDegrees": west,
        "latitudeOfLastGridPointInDegrees": south + step * (ROWS - 1),
        "longitudeOfLastGridPointInDegrees": west + step * (COLUMNS - 1),
    }
    return message(values, "rotated_ll_pl_grib1", **keys, shortName=name, level=850)


def with_previous(values, axis):
    """The mean of each value and the one before it. The first has only itself."""
    return (values + np.take(values, np.maximum(np.arange(values.shape[axis]) - 1, 0), axis)) / 2


def test_winds_of_a_c_grid_meet_at_the_mass_points_before_they_are_turned():
    write("winds.grib", cosmo("u", U, east=0.5), cosmo("v", V, north=0.5))
    write("mass.grib", cosmo("t", T))
    x, y = np.meshgrid(12 + 0.0625 * np.arange(COLUMNS), -5 + 0.0625 * np.arange(ROWS))
    expected = (with_previous(U, 1) + 1j * with_previous(V, 0)) * turn(ROTATED, x, y, 1e-4)

    for chosen, build in (("u,v,t", tl.SANITIZED), ("u,v", tl.PLAIN)):
        result = made("winds.grib", "mass.grib", f"--variables={chosen}", "--overwrite", build=build)
        assert "lies half a cell from t_850" in result.report["log"]
        np.testing.assert_allclose(result.latitudes, ROTATED(x, y, inverse=True)[1].ravel(), atol=1e-3)
        np.testing.assert_allclose(result["u_850"][0] + 1j * result["v_850"][0], expected.ravel(), atol=2e-3)
    unturned = made("winds.grib", "mass.grib", "--winds=grid", "--overwrite")
    np.testing.assert_allclose(unturned["u_850"][0], with_previous(U, 1).ravel(), atol=1e-5)

    # A little east of a mass point, the nearest stored value is that of the eastern face.
    at = ROTATED(x[2, 3] + 0.01, y[2, 3], inverse=True)[::-1]
    found = value("*.grib", "u_850", at)
    assert [found["value"], found["dataset_value"]] == pytest.approx([U[2, 3], expected[2, 3].real], abs=2e-3)
    assert value("winds.grib", "u_850", at)["value"] == pytest.approx(U[2, 3], abs=1e-5)
    assert "u_850 lies half a cell from t_850" in tl.run("inspect", "*.grib", build=tl.PLAIN)["staggered"]


def test_what_is_not_known_to_be_staggered_is_refused():
    found = refusal(write("winds.grib", cosmo("u", U, east=0.5), cosmo("v", V, north=0.5)))
    assert "v_850 of" in found and "half a cell from u_850" in found
    assert "another grid" in refusal(write("scalars.grib", cosmo("t", T), cosmo("q", U, east=0.5)))
    third = [cosmo("t", T), cosmo("u", U, east=0.3), cosmo("v", V, east=0.3)]
    assert "another grid" in refusal(write("third.grib", *third))


def test_winds_of_a_b_grid_come_from_four_corners():
    result = made(
        write("in.grib", cosmo("u", U, 0.5, 0.5), cosmo("v", V, 0.5, 0.5), cosmo("t", T)), "--winds=grid"
    )
    np.testing.assert_allclose(result["v_850"][0], with_previous(with_previous(V, 0), 1).ravel(), atol=1e-5)


def test_the_met_office_s_globe_closes_around_the_earth():
    """Its v has a row more than the mass points, at the poles."""
    north, east = np.arange(-82.5, 90, 15), np.arange(7.5, 360, 15)
    grids = {"msl": (north, east), "u10": (north, east - 7.5), "v10": (np.arange(-90.0, 91, 15), east)}
    values = {name: RANDOM.random((1, len(y), len(x))) for name, (y, x) in grids.items()}
    Path("um").mkdir()
    for name, (y, x) in grids.items():
        axes = {"time": [START], "latitude": y, "longitude": x}
        xr.Dataset({name: (tuple(axes), values[name])}, axes).to_netcdf(f"um/{name}.nc")
    result, u, v = made("um"), values["u10"][0, ::-1], values["v10"][0, ::-1]
    np.testing.assert_allclose(result["10u"][0], ((u + np.roll(u, -1, 1)) / 2).ravel(), rtol=1e-6)
    np.testing.assert_allclose(result["10v"][0], ((v[1:] + v[:-1]) / 2).ravel(), rtol=1e-6)


WRF_MAPS = {
    1: "+proj=lcc +lat_1=30 +lat_2=60 +lon_0=-98",
    2: "+proj=stere +lat_0=90 +lat_ts=30 +lon_0=-98",
    3: "+proj=merc +lat_ts=30 +lon_0=-98",
}
WRF_U, WRF_V = RANDOM.normal(size=(2, 2, ROWS, COLUMNS + 1)), RANDOM.normal(size=(2, 2, ROWS + 1, COLUMNS))


def wrfout(kind):
    """The file, the places of its mass points, and its winds there."""
    proj = pyproj.Proj(WRF_MAPS[kind] + " +R=6370000")
    middle = proj(-120, 45)

    def points(rows, columns):
        return np.meshgrid(
            *(m + 12000 * (np.arange(n) - (n - 1) / 2) for m, n in zip(middle, (columns, rows), strict=True))
        )

    mass = ("south_north", "west_east")
    faces = {"_U": ("south_north", "west_east_stag"), "_V": ("south_north_stag", "west_east")}
    arrays = {
        "Times": ("Time", np.array(["2020-01-01_06:00:00", "2020-01-01_12:00:00"], "S19")),
        "XTIME": ("Time", np.array([360, 720], "f4"), {"units": "minutes since simulation start"}),
        "T2": (("Time", *mass), np.stack([T, T + 1])),
        "P_PL": (("Time", "num_press_levels_stag"), [[85000.0, 50000.0]] * 2),
        "U_PL": (("Time", "num_press_levels_stag", *faces["_U"]), WRF_U),
        "V_PL": (("Time", "num_press_levels_stag", *faces["_V"]), WRF_V),
        "CLAT": (("Time", *mass), np.zeros((2, ROWS, COLUMNS)), {"units": "degree_north"}),
    }
    for suffix, dimensions in {"": mass, **faces}.items():
        shape = (ROWS + (suffix == "_V"), COLUMNS + (suffix == "_U"))
        for name, angles in zip(("XLONG", "XLAT"), proj(*points(*shape), inverse=True), strict=True):
            arrays[name + suffix] = (("Time", *dimensions), np.stack([angles] * 2).astype("f4"))
    attributes = {
        "MAP_PROJ": kind,
        "TRUELAT1": 30.0,
        "TRUELAT2": 60.0,
        "STAND_LON": -98.0,
        "DX": 12e3,
        "DY": 12e3,
    }
    attributes |= {"CEN_LAT": 45.0, "CEN_LON": -120.0, "SIMULATION_START_DATE": "2020-01-01_00:00:00"}
    attributes |= {"WEST-EAST_GRID_DIMENSION": COLUMNS + 1, "SOUTH-NORTH_GRID_DIMENSION": ROWS + 1}

    winds = (WRF_U[..., 1:] + WRF_U[..., :-1] + 1j * (WRF_V[:, :, 1:] + WRF_V[:, :, :-1])) / 2
    x, y = points(ROWS, COLUMNS)
    return xr.Dataset(arrays, attrs=attributes), proj(x, y, inverse=True), winds * turn(proj, x, y, 1)


@pytest.mark.parametrize(
    ("kind", "dropped"),
    [
        (1, []),
        (1, ["XLAT_U", "XLONG_U", "XLAT_V", "XLONG_V", "Times"]),
        *(
            (kind, [f"{name}{end}" for name in ("XLAT", "XLONG") for end in ("", "_U", "_V")])
            for kind in WRF_MAPS
        ),
    ],
)
def test_wrf_s_places_times_and_winds(kind, dropped):
    data, (east, north), winds = wrfout(kind)
    data.drop_vars(dropped).to_netcdf("wrfout.nc")
    result = made("wrfout.nc", build=tl.SANITIZED if "Times" in dropped else tl.PLAIN)
    rows = slice(None, None, -1 if kind == 3 else 1)
    assert (result.dates == START + np.array([6, 12]) * HOUR).all() and len(result.names) == 5
    np.testing.assert_allclose(result.latitudes, north[rows].ravel(), atol=1e-5)
    np.testing.assert_allclose(result.longitudes, east[rows].ravel() % 360, atol=1e-5)
    u, v = (
        next(name for name in result.names if name.lower().startswith(c) and name.endswith("_500"))
        for c in "uv"
    )
    np.testing.assert_allclose(result[u] + 1j * result[v], winds[:, 1, rows].reshape(2, -1), atol=1e-3)


def test_the_terrain_of_geogrid_has_no_date():
    data, (_, north), _ = wrfout(1)
    data = data[["XLAT", "XLONG", "T2"]].isel(Time=[0]).rename(XLAT="XLAT_M", XLONG="XLONG_M", T2="HGT_M")
    data.HGT_M.attrs["units"], data.XLAT_M.attrs["units"] = "meters MSL", "degrees latitude"
    data.assign(Times=("Time", np.array(["0000-00-00_00:00:00"], "S19"))).to_netcdf("geo_em.nc")
    found = value("geo_em.nc", "orog", (north[2, 3], float(data.XLONG_M[0, 2, 3])))
    assert (found["value"], found["units"], found["date"]) == (pytest.approx(T[2, 3]), "m", None)


def test_wrf_s_pressure_levels_are_missing_below_the_ground():
    data = wrfout(1)[0].copy(deep=True)
    data.U_PL[:, 0, 0, 0] = -999
    data.to_netcdf("wrfout.nc")
    assert np.isnan(made("wrfout.nc")["v_850"][0]).nonzero()[0].tolist() == [0]


def test_wrf_without_known_places_is_refused():
    data = wrfout(1)[0]
    data[["Times", "T2"]].isel(west_east=slice(1, None)).to_netcdf("cut.nc")
    assert "no field with dates and places" in refusal("cut.nc")
    data.XLONG[1] += 0.1
    data.to_netcdf("moving.nc")
    assert "moving nest" in refusal("moving.nc")


UUID = "c6b12daa-91ad-6404-5b26-c1b6452a2a20"
CELLS = 60
NORTH, EAST = RANDOM.uniform(44, 52, CELLS), RANDOM.uniform(-3, 12, CELLS)
WARMTH = RANDOM.random((4, CELLS))


def icon_field(values, uuid=UUID, **keys):
    grid = {"gridDefinitionTemplateNumber": 101, "numberOfGridUsed": 47, "numberOfDataPoints": CELLS}
    return message(values, **grid, uuidOfHGrid=uuid.replace("-", ""), **keys)


def icon_data(path):
    Path(path).parent.mkdir(exist_ok=True)
    return write(path, *(icon_field(WARMTH[d], shortName="2t", dataTime=600 * d) for d in range(4)))


def grid_file(path, uuid=UUID, cells=CELLS):
    Path(path).parent.mkdir(exist_ok=True)
    places = {
        name: ("cell", np.radians(angles[:cells]), {"units": "radian", "standard_name": standard_name})
        for name, standard_name, angles in (("clat", "latitude", NORTH), ("clon", "longitude", EAST))
    }
    arrays = {
        "cell_area": ("cell", np.ones(cells)),
        "vertex_of_cell": (("nv", "cell"), np.ones((3, cells), "i4")),
    }
    xr.Dataset(arrays, places, {"uuidOfHGrid": uuid}).to_netcdf(path)
    return path


def assert_icon(*paths, tolerance=1e-9, **options):
    result = made(*paths, "--overwrite", **options)
    assert result.names == ["2t"] and (result.dates == START + np.arange(4) * 6 * HOUR).all()
    np.testing.assert_allclose([result.latitudes, result.longitudes], [NORTH, EAST % 360], atol=tolerance)
    np.testing.assert_allclose(result["2t"], WARMTH, atol=1e-6)


def test_icon_finds_its_grid_file_by_the_uuid():
    icon_data("data/t.grib2")
    grid_file("data/icon_grid_other.nc", uuid=UUID.replace("c6", "77"))
    grid_file("data/icon_grid_short.nc", cells=50)
    found = refusal("data")
    assert UUID in found and "icon_grid_0047_*.nc" in found and "TL_GRID_PATH" in found

    grid_file("grids/any.nc", uuid=UUID.upper())
    assert_icon("data", "grids/any.nc", build=tl.SANITIZED)
    assert_icon("data/t.grib2", env={"TL_GRID_PATH": "data:grids"})
    shutil.copy("grids/any.nc", "data/icon_grid_0047_R19B07_L.nc")
    assert_icon("data/*.grib2")
    assert "only the places" in refusal("grids/any.nc")


def test_icon_s_places_in_grib_and_its_fields_in_netcdf():
    places = (
        icon_field(angles, parameterCategory=191, parameterNumber=n) for n, angles in ((1, NORTH), (2, EAST))
    )
    assert_icon(icon_data("data/t.grib2"), write("constants.grib2", *places), tolerance=1e-5)

    times = ("time", 20200101 + np.arange(4) / 4, {"units": "day as %Y%m%d.%f"})
    data = xr.Dataset({"t2m": (("time", "ncells"), WARMTH)}, {"time": times}, {"uuidOfHGrid": UUID})
    data.to_netcdf("data/t.nc")
    assert_icon("data/t.nc", grid_file("grids/any.nc"))
    assert "no uuidOfHGrid" in refusal(write("unset.grib2", icon_field(WARMTH[0], uuid="0" * 32)))


def test_a_recipe_trains_and_forecasts_on_icon_s_grid():
    icon_data("data/t.grib2")
    grid_file("data/grid.nc")
    model = tl.run("train", f"global={globe('globe.nc', t2m='K')}", *TINY, build=tl.PLAIN)
    words = [
        "domains.a.dataset=data",
        "domains.a.mesh_level=2",
        "data.check_statistics=false",
        "train.steps=0",
    ]
    run = tl.run("warmstart", model["checkpoint"], *words, build=tl.PLAIN)
    found = tl.forecast(run["checkpoint"], "--region-only", date="2020-01-01T06", build=tl.PLAIN)
    np.testing.assert_allclose(found["latitude"], NORTH, atol=1e-5)


def test_the_neighbours_of_a_mesh_are_no_fields():
    """As in the files of LFRic, which has a name of its own for the temperature too."""
    places = {"lat": ("face", NORTH), "lon": ("face", EAST), "time": START + np.arange(4) * 6 * HOUR}
    warmth = (("time", "face"), WARMTH)
    corners = (("face", "four"), np.ones((CELLS, 4), "i4"), {"cf_role": "face_node_connectivity"})
    xr.Dataset({"t1p5m": warmth, "face_nodes": corners}, places).to_netcdf("in.nc")
    assert_icon("in.nc")


def test_a_centre_s_own_grid_template_is_named():
    content = bytearray(message(T, Ni=COLUMNS, Nj=ROWS, numberOfDataPoints=T.size))
    start = int(decoded(bytes(content), "offsetSection3")[0][0])
    content[start + 12 : start + 14] = (40000).to_bytes(2)
    assert "own template, 3.40000" in refusal(write("in.grib", content))


def test_a_reduced_globe_that_ends_with_its_last_row():
    """As ARPEGE's does. Its rows at the poles have 20 points."""
    values = np.arange(6114.0)
    north, east = decoded(message(values, "reduced_gg_pl_32_grib2"), "latitudes", "longitudes")
    result = made(
        write("in.grib", message(values, "reduced_gg_pl_32_grib2", longitudeOfLastGridPointInDegrees=342))
    )
    np.testing.assert_allclose([result.latitudes, result.longitudes], [north, east], atol=1e-9)
    short = message(values, "reduced_gg_pl_32_grib2", longitudeOfLastGridPointInDegrees=300)
    assert "cannot place" in refusal(write("short.grib", short))

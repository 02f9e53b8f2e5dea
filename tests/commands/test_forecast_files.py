"""What a forecast's files say of its variables, times and places is true, and CF where it is netCDF."""

import json
import zipfile
import zlib

import conventions
import eccodes
import nowcasts
import numpy as np
import pyproj
import pytest
import tl
import xarray as xr
import zarr
from safetensors import safe_open
from safetensors.numpy import save_file

pytestmark = pytest.mark.xdist_group("forecast_files")
PLAIN = {"build": tl.PLAIN}
START = "--date=2001-01-02"
HOUR = np.timedelta64(1, "h")


def over(hours, process, units):
    return {"units": units, "process": process, "period": [0, hours]}


def on(levtype, param, level, units):
    return {"units": units, "mars": {"param": param, "levtype": levtype, "levelist": level}}


# By name: the simulated variable whose values it takes, and its entry in variables_metadata.
VARIABLES = {
    "msl": ("msl", {"units": "Pa"}),
    "t_100": ("2t", on("ml", "t", 100, "K")),
    "t_137": ("2t", on("ml", "t", 137, "K")),
    "t_850": ("2t", on("pl", "t", 850, "K")),
    "tp": ("tp", over(6, "accumulation", "m of water equivalent")),
    "skt": ("2t", over(6, "average", "K")),
    "mx2t": ("2t", over(6, "maximum", "K")),
    "2t_minimum": ("2t", over(6, "minimum", "K")),
    "10fg": ("10u", over(1, "maximum", "m s**-1")),
}


def derive(planet, folder, variables):
    """The settings of a globe and a region with these variables."""
    for part in ("global", "region"):
        names = zarr.open_group(str(planet / f"{part}.zarr"), mode="r").attrs["variables"]
        taken = [names.index(source) for source, _ in variables.values()]
        group = tl.select(planet / f"{part}.zarr", f"{folder}/{part}.zarr", variables=taken)
        metadata = {name: entry for name, (_, entry) in variables.items()}
        group.attrs.update(variables=list(variables), variables_metadata=metadata, constant_fields=[])
    return [f"global={folder}/global.zarr", f"domains.alps.dataset={folder}/region.zarr"]


def untrained(small, data, *words, **options):
    settings = [*data, *small[2:], "train.steps=0", "data.check_statistics=false", *words]
    return tl.run("train", *settings, **PLAIN, **options)


@pytest.fixture(scope="module")
def model(tmp_path_factory, planet, small):
    folder = tmp_path_factory.mktemp("meanings")
    return untrained(small, derive(planet, folder, VARIABLES), cwd=folder)


@pytest.fixture
def bare(planet):
    """Analyses that have no diagnostics, and say nothing of their variables."""
    prognostic = {name: (source, {}) for name, (source, entry) in VARIABLES.items() if "process" not in entry}
    return derive(planet, "bare", prognostic)


def forecast(checkpoint, *words, **options):
    tl.run("forecast", checkpoint, START, "--steps=2", "--output=f.nc", *words, **{**PLAIN, **options})
    return xr.load_dataset("f.nc")


def coordinates(file, name, standard_name):
    listed = [file[c] for c in [*file[name].dims[:1], *file[name].encoding["coordinates"].split()]]
    return [c for c in listed if c.attrs.get("standard_name") == standard_name]


def period(file, name):
    """Hours, from the bounds of the one time of the variable's that has any."""
    (bounds,) = [
        file[time.bounds].values for time in coordinates(file, name, "time") if "bounds" in time.attrs
    ]
    assert (bounds[:, 1] == file.time).all()
    return set((bounds[:, 1] - bounds[:, 0]) / HOUR)


def assert_meanings(file):
    for name, method, hours in [
        ("tp", "sum", 6),
        ("skt", "mean", 6),
        ("mx2t", "maximum", 6),
        ("2t_minimum", "minimum", 6),
        ("10fg", "maximum", 1),
    ]:
        assert file[name].cell_methods.startswith(f"time: {method} ") and period(file, name) == {hours}
    assert file.msl.cell_methods == "time: point"
    assert coordinates(file, "t_100", "model_level_number") == [100]
    assert not coordinates(file, "t_100", "air_pressure")
    assert [(c, c.units) for c in coordinates(file, "t_850", "air_pressure")] == [(850, "hPa")]


def test_netcdf_has_the_meanings_that_the_model_was_trained_on(model, bare):
    file = forecast(model["checkpoint"], *bare, build=tl.SANITIZED)
    assert_meanings(file)
    assert (file.tp.units, file.tp.standard_name) == ("m", "lwe_thickness_of_precipitation_amount")
    assert (file.t_100.units, file.t_100.standard_name) == ("K", "air_temperature")
    assert file.run_id == model["run_id"] and file.tp.dims == ("time", "point")
    assert conventions.findings("f.nc") == []

    tl.run("dataset", "create", "f.nc", "--output=again.zarr", **PLAIN)
    again = zarr.open_group("again.zarr", mode="r").attrs["variables_metadata"]
    assert again["t_100"]["mars"]["levtype"] == "ml" and again["t_850"]["mars"]["levtype"] == "pl"
    assert (again["10fg"]["process"], again["10fg"]["period"]) == ("maximum", [0, 1])


def test_grib_has_them_too(model, bare):
    tl.run("forecast", model["checkpoint"], *bare, START, "--region-only", "--output=f.grib2")
    keys = (
        "discipline",
        "parameterCategory",
        "parameterNumber",
        "typeOfLevel",
        "level",
        "stepType",
        "stepRange",
    )
    with eccodes.FileReader("f.grib2") as messages:
        found = [tuple(m[key] for key in keys) for m in messages]
    assert len(found) == len(VARIABLES)
    assert set(found) >= {
        (0, 0, 0, "hybrid", 100, "instant", "6"),
        (0, 0, 0, "hybrid", 137, "instant", "6"),
        (0, 0, 0, "isobaricInhPa", 850, "instant", "6"),
        (0, 0, 17, "surface", 0, "avg", "0-6"),
        (0, 0, 0, "heightAboveGround", 2, "max", "0-6"),
        (0, 0, 0, "heightAboveGround", 2, "min", "0-6"),
        (0, 2, 22, "heightAboveGround", 10, "max", "5-6"),
        (0, 1, 193, "surface", 0, "accum", "0-6"),
    }


def test_meanings_pass_through_an_export_and_back(model, bare):
    tl.run("export", model["checkpoint"], *bare, "--output=x.ckpt", **PLAIN)
    with zipfile.ZipFile("x.ckpt") as archive:
        text = archive.read(next(n for n in archive.namelist() if n.endswith("anemoi.json")))
    metadata = json.loads(text)["dataset"]["data"]["variables_metadata"]
    assert metadata["t_100"]["mars"] == VARIABLES["t_100"][1]["mars"]
    assert (metadata["skt"]["process"], metadata["mx2t"]["process"]) == ("average", "maximum")
    assert_meanings(forecast("x.ckpt", *bare))


def test_the_data_tells_what_a_checkpoint_does_not(model, bare):
    """As with those of tlkit's first release, and with Anemoi's that have no units."""
    with safe_open(model["checkpoint"], "np") as file:
        metadata = file.metadata()
    description = json.loads(metadata["tlkit"])
    for variable in description["model"]["variables"]:
        variable.pop("process", None)
        variable.pop("level_type", None)
        variable["units"] = ""
    text = json.dumps(description)
    checksums = {**json.loads(metadata["crc32"]), "tlkit": f"{zlib.crc32(text.encode()):08x}"}
    save_file(
        tl.tensors(model["checkpoint"]), "old.safetensors", {"tlkit": text, "crc32": json.dumps(checksums)}
    )

    file = forecast("old.safetensors")
    assert_meanings(file)
    assert (file.mx2t.units, file.tp.units, file.t_100.units) == ("K", "m", "K")

    # What neither tells is not guessed.
    file = forecast("old.safetensors", *bare)
    assert "cell_methods" not in file.mx2t.attrs and "units" not in file.mx2t.attrs
    assert not coordinates(file, "t_100", "air_pressure")
    assert "no usual pressure" in tl.refused(
        "forecast", "old.safetensors", *bare, START, "--output=f.grib2", **PLAIN
    )


def test_an_ensemble_and_its_products_are_cf(small):
    run = untrained(small, small[:2], "ensemble.members=2")
    for words in ([], ["--region-only"]):
        file = forecast(run["checkpoint"], "--members=3", *words)
        assert conventions.findings("f.nc") == []
        assert file.time.bounds == "time_bnds" and period(file, "tp") == period(file, "tp_mean") == {6}
        assert file.tp_mean.units == file.tp_threshold.units == file.tp.units
        assert file.tp_probability.grid_mapping == file.tp.grid_mapping == "crs"
    assert file.tp.dims == ("time", "member", "y", "x") and file.latitude.dims == ("y", "x")


def test_a_forecast_from_a_checkpoint_of_anemois_is_cf():
    base = tl.shared("era5-base")
    words = [base / "inference-last.ckpt", f"global={base}/global.zarr", "--date=latest", "--output=f.nc"]
    tl.run("forecast", *words, **PLAIN)
    file = xr.load_dataset("f.nc")
    assert (file.msl.units, file.msl.standard_name) == ("Pa", "air_pressure_at_mean_sea_level")
    assert file.run_id and conventions.findings("f.nc") == []


def test_every_standard_name_is_in_the_table_of_cf(planet, small):
    """The checker knows each name's kind of units too."""
    rows = (
        (tl.ROOT / "src/forecast/writers/netcdf_terms.c")
        .read_text()
        .split("standard_names[] = {")[1]
        .split("};")[0]
    )
    rows = json.loads("[" + rows.strip().rstrip(",").replace("{", "[").replace("}", "]") + "]")
    variables, expected = {"odd": ("2t", {"units": "code table 4.201"})}, {}
    for level, (parameters, units, standard_name) in enumerate(rows, 1):
        name = f"{parameters.split()[0]}_{level}"
        variables[name], expected[name] = ("2t", {"units": units}), standard_name
    file = forecast(untrained(small, derive(planet, ".", variables), "data.check_dates=false")["checkpoint"])
    assert {name: file[name].standard_name for name in expected} == expected
    assert "units" not in file.odd.attrs and file.odd.original_units == "code table 4.201"
    assert conventions.findings("f.nc") == []


# The mapping that is expected, the one that makes the points, the first point, and the steps along x and y.
MAPS = [
    ("lambert_conformal_conic", "lcc +lat_1=63.3 +lat_0=63.3 +lon_0=15 +R=6371000", (-9e5, 2e5), (5e4, 5e4)),
    (
        "lambert_conformal_conic",
        "lcc +lat_1=-30 +lat_2=-60 +lat_0=-40 +lon_0=175 +R=6370000",
        (0, 0),
        (9e4, -9e4),
    ),
    ("polar_stereographic", "stere +lat_0=90 +lat_ts=60 +lon_0=-45 +R=6371229", (-3e5, -2e5), (6e4, 6e4)),
    ("polar_stereographic", "stere +lat_0=-90 +lat_ts=-71 +lon_0=100 +R=6371229", (3e5, 9e5), (6e4, 6e4)),
    ("mercator", "merc +lon_0=180 +lat_ts=20 +R=6370000", (-5e5, 2e6), (1e5, 1e5)),
    (
        "rotated_latitude_longitude",
        "ob_tran +o_proj=longlat +o_lat_p=40 +lon_0=10 +R=6371229",
        (-5, -3),
        (1, 1),
    ),
    (
        "rotated_latitude_longitude",
        "ob_tran +o_proj=longlat +o_lat_p=-50 +lon_0=130 +R=6371229",
        (-5, 0),
        (1, 1),
    ),
    ("latitude_longitude", "laea +lat_0=55 +lon_0=-3 +ellps=WGS84", (-2e6, -2e6), (5e5, 5e5)),
]


def places(crs, x, y):
    sphere = pyproj.CRS(proj="longlat", a=crs.ellipsoid.semi_major_metre, b=crs.ellipsoid.semi_minor_metre)
    return pyproj.Transformer.from_crs(crs, sphere, always_xy=True).transform(*np.meshgrid(x, y))


@pytest.mark.parametrize(("name", "projection", "first", "steps"), MAPS)
def test_the_grid_mapping_gives_the_places(planet, small, name, projection, first, steps):
    x, y = (first[a] + steps[a] * np.arange(count) for a, count in enumerate((11, 9)))
    longitudes, latitudes = places(pyproj.CRS(f"+proj={projection}"), x, y)
    region = tl.copy_dataset(planet / "region.zarr", "region.zarr")
    region["latitudes"][:], region["longitudes"][:] = latitudes.ravel(), longitudes.ravel()
    run = untrained(small, [small[0], "domains.alps.dataset=region.zarr"])

    file = forecast(run["checkpoint"], "--region-only")
    mapping = file[file.msl.grid_mapping].attrs
    assert mapping["grid_mapping_name"] == name and conventions.findings("f.nc") == []
    found = (
        (file.longitude.values, file.latitude.values)
        if name == "latitude_longitude"
        else places(pyproj.CRS.from_cf(mapping), file.x, file.y)
    )
    assert pyproj.Geod(ellps="sphere").inv(*found, longitudes, latitudes)[2].max() < 20


@pytest.mark.parametrize("radar", ["", "radar-smhi"])
def test_a_nowcast_is_cf(radar):
    source = tl.shared(f"data/{radar}") if radar else nowcasts.STORED_RADAR
    tl.run(
        "nowcast",
        nowcasts.STORED,
        "--input",
        source,
        "--members=2",
        "--sampler-steps=1",
        "--output=n.nc",
        **PLAIN,
    )
    assert conventions.findings("n.nc") == []

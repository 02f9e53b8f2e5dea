"""Small synthetic stand-ins for the datasets, meshes and matrices that published configs name."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import scipy.sparse
import synthetic
import trimesh
import zarr
from earthkit.data import from_source

COMPUTED = [
    "insolation",
    *(f"{f}_{x}" for f in ("cos", "sin") for x in ("julian_day", "local_time", "latitude", "longitude")),
]
ACCUMULATED = ("tp", "cp", "sf", "ro", "ssrd", "strd")
CONSTANT = ("lsm", "z", "sdor", "slor", "orog", "wmb", "h", "f", "sea_mask", "river_binary_mask")
FRACTIONS = ("lsm", "tcc", "lcc", "mcc", "hcc", "swvl1", "swvl2", "snowc", "sea_mask", "river_binary_mask")


@dataclass
class Store:
    """A dataset in Anemoi's layout."""

    grid: synthetic.Grid
    variables: list[str]
    first: str = "2020-01-01T00"
    dates: int = 6
    hours: int = 6
    masked: list[str] = field(default_factory=list)  # are NaN at the same fixed points, as over land
    meanings: dict[str, str] = field(default_factory=dict)  # ECMWF's names for the store's own

    def fields(self, times: Any) -> Any:
        """[date, variable, point], with the forcings that earthkit computes."""
        names = [self.meanings.get(name, name) for name in self.variables]
        data = np.stack([synthetic.waves(name, self.grid, self.dates) for name in names], axis=1)
        places = {"latitudes": self.grid.latitudes, "longitudes": self.grid.longitudes}
        hidden = np.sin(np.radians(14 * self.grid.longitudes + 9 * self.grid.latitudes)) > 0.5
        for index, name in enumerate(names):
            values = data[:, index]
            if name in COMPUTED:
                values[:] = [f.to_numpy() for f in from_source("forcings", **places, date=times, param=name)]
            if name in CONSTANT:
                values[:] = values[0]
            if name in FRACTIONS:
                values[:] = (values - values.min()) / np.ptp(values)
            if name in self.masked:
                values[:, hidden] = np.nan
        return data.astype(np.float32)

    def write(self, path: Path) -> None:
        times = np.datetime64(self.first, "s") + np.arange(self.dates) * np.timedelta64(self.hours, "h")
        synthetic.write_fields(path, self.grid, self.variables, times, self.fields(times.tolist()))
        synthetic.describe_as_mars(path)
        attributes = zarr.open_group(str(path)).attrs
        metadata = attributes["variables_metadata"]
        for name in self.variables:
            if name in COMPUTED:
                metadata[name] = {"computed_forcing": True}
            if "_" not in self.meanings.get(name, "_"):  # such as 2t_2, whose number is no pressure
                metadata[name] = {"mars": {"param": self.meanings[name], "levtype": "sfc"}}
            if self.meanings.get(name, name) in ACCUMULATED:
                metadata[name] |= {"process": "accumulation", "period": [0, 6]}
        attributes["variables_metadata"] = metadata


def write_matrix(path: Path, rows: int, columns: int) -> None:
    """A sparse matrix whose rows add up to about one, like one that interpolates."""
    matrix = scipy.sparse.random(rows, columns, density=0.08, format="csr", dtype=np.float32, rng=1)
    scipy.sparse.save_npz(path, matrix / np.float32(0.04 * columns))


def write_mesh(path: Path, grids: list[synthetic.Grid]) -> None:
    """The points of the grids, for NPZFileNodes."""
    latitudes = np.concatenate([grid.latitudes for grid in grids])
    np.savez(path, lat=latitudes, lon=np.concatenate([grid.longitudes for grid in grids]))


def angles(points: Any) -> tuple[Any, Any]:
    """Latitudes and longitudes in radians."""
    return np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1])), np.arctan2(
        points[:, 1], points[:, 0]
    )


def write_icon_grid(path: Path, level: int) -> synthetic.Grid:
    """A refined icosahedron as one of ICON's grid files. Returns the centres of its cells."""
    mesh = trimesh.creation.icosahedron()
    vertex_levels = [0] * len(mesh.vertices)
    for finer in range(1, level + 1):
        mesh = mesh.subdivide()  # which appends the new vertices
        mesh.vertices = trimesh.unitize(mesh.vertices)
        vertex_levels += [finer] * (len(mesh.vertices) - len(vertex_levels))

    (vlat, vlon), (clat, clon) = angles(mesh.vertices), angles(mesh.triangles_center)
    arrays: dict[str, tuple[tuple[str, ...], Any]] = {
        "vlat": (("vertex",), vlat),
        "vlon": (("vertex",), vlon),
        "clat": (("cell",), clat),
        "clon": (("cell",), clon),
        "refinement_level_v": (("vertex",), np.array(vertex_levels)),
        "refinement_level_c": (("cell",), np.full(len(clat), level)),
        "edge_vertices": (("nc", "edge"), mesh.edges_unique.T + 1),
        "vertex_of_cell": (("nv", "cell"), mesh.faces.T + 1),
    }
    with netCDF4.Dataset(path, "w") as file:
        file.uuidOfHGrid = "synthetic"
        for name, (axes, values) in arrays.items():
            for axis, size in zip(axes, values.shape, strict=True):
                if axis not in file.dimensions:
                    file.createDimension(axis, size)
            file.createVariable(name, values.dtype, axes)[:] = values
            if name.endswith(("lat", "lon")):
                file[name].units = "radian"
    return synthetic.Grid(np.degrees(clat), np.degrees(clon) % 360, [len(clat)])

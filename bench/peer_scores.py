"""Scores tl-forecast's files with the package `scores`, as the peer of tl-verify in `make bench-commands`.

It prints rows of model, area, variable, lead in hours, threshold, metric and value. Processes share out the
variables, and arrays are in memory and not in Dask. `scores` has no anomaly correlation, spread or weighted
table of events, so xarray sums those.
"""

import json
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import scores.spatial
import xarray as xr
import zarr

AREAS = {"global": (91, -91), "north": (91, 20), "tropics": (20, -20), "south": (-20, -91)}
PLANE = ["latitude", "x"]
DATES_A_DAY, STEP_HOURS = 4, 6

Scores = Iterator[tuple[float | None, str, Any]]  # the threshold, the metric, and its values by lead

# The workers inherit the analyses, since a chunk holds all variables of a date.
store = zarr.open_group(sys.argv[1], mode="r")
analyses: Any = np.asarray(store["data"])
names: Any = store.attrs["variables"]
shape: Any = store.attrs["field_shape"]
latitudes = np.asarray(store["latitudes"])[:: shape[1]]


def as_fields(values: Any, *dimensions: str) -> Any:
    """The last axis of `values` is the point."""
    planes = values.reshape(*values.shape[:-1], *shape)
    return xr.DataArray(planes, dims=[*dimensions, *PLANE], coords={"latitude": latitudes})


def correlation(forecast: Any, truth: Any, weights: Any) -> Any:
    """The mean over the starts."""
    return xr.corr(forecast, truth, dim=PLANE, weights=weights).mean("start")


def value_scores(members: Any, truth: Any, climate: Any, weights: Any) -> Scores:
    """A single forecast has no dimension of members."""
    by_lead = {"preserve_dims": ["lead"], "weights": weights}
    mean = members.mean("member", skipna=False) if "member" in members.dims else members
    yield None, "rmse", scores.continuous.rmse(mean, truth, **by_lead)
    yield None, "bias", scores.continuous.additive_bias(mean, truth, **by_lead)
    yield None, "mae", scores.continuous.mae(mean, truth, **by_lead)
    if members is not climate:
        yield None, "acc", correlation(mean - climate, truth - climate, weights)
    if "member" in members.dims:
        crps = scores.probability.crps_for_ensemble(members, truth, "member", method="fair", **by_lead)
        yield None, "crps", crps
        variance = members.var("member", ddof=1, skipna=False)
        yield None, "spread", np.sqrt(variance.weighted(weights).mean(["start", *PLANE]))


def event_scores(members: Any, truth: Any, weights: Any, threshold: float, with_fss: bool) -> Scores:
    """`scores` has no FSS of an ensemble's mean fractions."""
    share, happened = (members >= threshold).astype("f4"), (truth >= threshold).astype("f4")
    if "member" in members.dims:
        share = share.mean("member", skipna=False)
        brier = scores.probability.brier_score(
            share, happened, preserve_dims=["lead"], weights=weights, check_args=False
        )
        yield threshold, "brier", brier

    hits, forecast, observed = (
        part.weighted(weights).mean(["start", *PLANE]) for part in (share * happened, share, happened)
    )
    yield threshold, "csi", hits / (forecast + observed - hits)
    for side in (1, 3, 9, 27) if with_fss and "member" not in members.dims else ():
        fss = scores.spatial.fss_2d(
            members,
            truth,
            event_threshold=threshold,
            window_size=(side, side),
            spatial_dims=("latitude", "x"),
            preserve_dims=["lead"],
            threshold_operator=np.greater_equal,
        )
        yield threshold, f"fss_{side}", fss.where(forecast + observed > 0)


def read_forecasts(name: str) -> Any:
    """[start, lead, perhaps member, latitude, x]"""
    starts = []
    for path in sorted(Path(sys.argv[2]).glob("*.nc")):
        with xr.open_dataset(path, decode_times=False, decode_timedelta=False) as file:
            starts.append(file[name].values)
    return as_fields(np.stack(starts), *["start", "lead", "member"][: starts[0].ndim])


def score_variable(name: str) -> list[list[Any]]:
    """The starts are the second date and those that follow it."""
    model, dates = read_forecasts(name), analyses[:, names.index(name), 0]
    starts = 1 + np.arange(model.sizes["start"])[:, None]
    valid = starts + 1 + np.arange(model.sizes["lead"])
    normals = np.stack([dates[time::DATES_A_DAY].mean(0) for time in range(DATES_A_DAY)])
    truth, climate, persistence = (
        as_fields(values, "start", "lead")
        for values in (dates[valid], normals[valid % DATES_A_DAY], dates[starts + 0 * valid])
    )

    rows = []
    for area, (north, south) in AREAS.items():
        observed, normal = (x.sel(latitude=slice(north, south)) for x in (truth, climate))
        weights = np.cos(np.radians(observed.latitude))
        for system, whole in {"model": model, "persistence": persistence, "climatology": climate}.items():
            members = normal if whole is climate else whole.sel(latitude=slice(north, south))
            found = list(value_scores(members, observed, normal, weights))
            for threshold in json.loads(sys.argv[3]).get(name, []):
                found += event_scores(members, observed, weights, threshold, area == "global")
            rows += [
                [system, area, name, STEP_HOURS * (lead + 1), threshold, metric, value]
                for threshold, metric, values in found
                for lead, value in enumerate(values.values.tolist())
            ]
    return rows


if __name__ == "__main__":
    with ProcessPoolExecutor(int(sys.argv[4]), get_context("fork")) as pool:
        print(json.dumps([row for rows in pool.map(score_variable, names) for row in rows]))

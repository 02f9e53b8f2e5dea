"""Writes small zipped stores, seeded random definitions on them, and digests of Anemoi's results.

tests/unit/test_views.c compares tlkit with them. To compare fresh definitions, write them to another
folder, and name that in TL_TEST_DEFINITIONS.
"""

import argparse
import functools
import json
import logging
import os
import random
import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pint
import zarr
from anemoi.datasets import open_dataset

STATISTICS = ("mean", "stdev", "minimum", "maximum")
HOUR = np.timedelta64(3600, "s")
START = np.datetime64("2019-12-30T00", "s")
NAMES = ["2t", "msl", "10u", "tp", "z_500"]
UNITS = {"2t": "K", "msl": "Pa", "tp": "m"}
CONVERSIONS = [["K", "degC"], ["Pa", "hPa"], ["m", "mm"], ["m/s", "knot"]]


def globe():
    """Like an octahedral grid, with more points than one stretch."""
    rows = [(90 - 180 * (r + 0.75) / 28.5, 20 + 4 * min(r, 27 - r)) for r in range(28)]
    return [
        np.array(axis)
        for axis in zip(*[(lat, 360 * i / n) for lat, n in rows for i in range(n)], strict=True)
    ]


def region(rows, columns, step, north, east):
    """A turned grid across Greenwich, with negative longitudes."""
    y, x = step * (np.mgrid[:rows, :columns] - np.array([rows, columns])[:, None, None] / 2)
    return np.round(north + y + 0.137 * x, 4), np.round(east + 1.41 * x - 0.219 * y, 4)


def write_store(name, places, names, hours, members=1, missing=(), chunks=None, **layout):
    """No two values are the same. `layout` has the zip's `compression`, and the coordinates' `dtype`."""
    seed = zlib.crc32(name.encode())
    dates = START + np.array(hours) * HOUR
    shape = (len(dates), len(names), members, places[0].size)
    date, field, member, point = np.indices(shape)
    data = (point + 2048 * (field + 8 * (member + 4 * date)) + seed % 64 / 64).astype("f4")

    with zarr.ZipStore(name, mode="w", compression=layout.get("compression", zipfile.ZIP_STORED)) as store:
        group = zarr.group(store)
        group.array(
            "data", data, chunks=chunks or (1, *shape[1:]), compressor=zarr.Blosc("zstd", blocksize=8192)
        )
        group.array("dates", dates)
        group.array("latitudes", places[0].ravel().astype(layout.get("dtype", "f8")))
        group.array("longitudes", places[1].ravel().astype(layout.get("dtype", "f8")))
        numbers = np.random.default_rng(seed)
        for prefix in ("", "statistics_tendencies_6h_"):
            for key in STATISTICS:
                group.array(prefix + key, numbers.uniform(1, 9, len(names)))

        # Zarr adds a second entry for attributes that it writes again.
        group.attrs.update(variables=["overwritten"])
        group.attrs.update(
            variables=names,
            variables_metadata={n: {"units": UNITS[n]} if n in UNITS else {} for n in names},
            frequency=f"{hours[1] - hours[0]}h",
            field_shape=places[0].shape,
            resolution="test",
            constant_fields=[],
            missing_dates=[str(dates[d]) for d in missing],
        )


def write_stores():
    outer, inner = region(30, 37, 1.13, 48, 5), region(11, 14, 0.61, 51, 2)
    write_store("globe.zarr.zip", globe(), NAMES, range(0, 72, 6), missing=[7])
    write_store("later.zip", globe(), NAMES, range(72, 108, 6), compression=zipfile.ZIP_DEFLATED)
    write_store("more.zip", globe(), ["lsm", "msl", "q_850"], range(-6, 60, 3))
    write_store("members.zip", inner, NAMES, range(0, 72, 6), members=3, chunks=(2, 2, 2, 100))
    write_store(
        "outer.zip", outer, [*NAMES[::-1], "vis"], range(12, 84, 6), missing=[1], chunks=(1, 4, 1, 1024)
    )
    write_store("inner.zip", inner, NAMES[:4], range(3, 63, 3), dtype="f4")
    np.save("mask.npy", np.asfortranarray(np.random.default_rng(0).random(outer[0].shape) < 0.6))


# Each of these returns the keys of one operation on an open dataset. They are in the order that Anemoi has.


def spelling(date, last):
    text = str(date)
    day = text[:10]
    choices = [text, text, text.replace("T", " "), day, int(day.replace("-", "")), day.replace("-0", "-")]
    choices += [int(text[:4]), text[:7], int(text[:4] + text[5:7]), None]
    return random.choice(
        [*choices, random.choice(["75%", "90.5%"]) if last else random.choice(["25%", "06:00"])]
    )


def period(data):
    shift = random.choice([0, 0, 1]) * HOUR
    first, last = random.choice(data.dates[: len(data) // 2]), random.choice(data.dates[len(data) // 2 :])
    return {"start": spelling(first + shift, False), "end": spelling(last + shift, True)}


def frequency(data):
    hours = int(data.frequency.total_seconds()) // 3600 * random.choice([1, 2, 2, 3])
    return {"frequency": random.choice([hours, f"{hours}h", f"{60 * hours}m", f"PT{hours}H", f"{hours}:00"])}


def some(items):
    return random.sample(list(items), random.randint(1, len(items)))


def select(data):
    return {"select": random.choice([some(data.variables)] * 3 + [data.variables[-1]])}


def drop(data):
    return {"drop": some(data.variables)[1:]}


def reorder(data):
    names = random.sample(data.variables, len(data.variables))
    return {"reorder": random.choice(["sort", names, {n: names.index(n) for n in data.variables}])}


def rename(data):
    names = some(data.variables)[:2]
    return {"rename": dict(zip(names, random.choice([names[::-1], [f"{n}x" for n in names]]), strict=True))}


def rescale(data):
    def pair():
        scale, offset = random.choice([0.01, 1, 9.80665]), random.choice([0, -273.15])
        return random.choice(
            [[scale, offset], {"scale": scale, "offset": offset}, random.choice(CONVERSIONS)]
        )

    return {"rescale": {name: pair() for name in some(data.variables)[:2]}}


def statistics(_):
    source = random.choice(["later.zip", "outer.zip", {"dataset": "outer.zip", "rescale": {"2t": [2, 1]}}])
    return {random.choice(["statistics", "statistics", "statistics_tendencies"]): source}


def mask(_):
    return {"mask": "mask.npy"}


def trim_edge(_):
    return {"trim_edge": random.choice([1, 2, [random.randint(0, 3) for _ in range(4)]])}


def thinning(_):
    return {"thinning": random.randint(1, 3), **random.choice([{}, {"method": "every-nth"}])}


def area(data):
    """Its southern and western sides go through points."""
    south, west = (
        round(float(np.quantile(x, 0.2, method="nearest")), 4) for x in (data.latitudes, data.longitudes)
    )
    return {
        "area": random.choice(
            [[80, west, south, west + 200], [62, -20, 40.5, 15], [55, 350, 30, 370], "inner.zip"]
        )
    }


def members(data):
    chosen = some(range(data.shape[2]))
    return random.choice([{"members": chosen}, {"member": chosen[0]}, {"number": [m + 1 for m in chosen]}])


def missing_dates(data):
    return {"set_missing_dates": [random.randrange(len(data)), str(random.choice(data.dates))]}


ON_POINTS = [mask, trim_edge, thinning, area]
OPERATIONS = [
    period,
    frequency,
    select,
    drop,
    reorder,
    rename,
    rescale,
    statistics,
    *ON_POINTS,
    members,
    missing_dates,
]


def attempt(definition):
    """The dataset, or None if Anemoi cannot open or read it, or if it has two variables of one name."""
    try:
        data = open_dataset(definition)
        present = min(set(range(len(data))) - data.missing)
        distinct = len(set(data.variables)) == len(data.variables)
        return data if distinct and data.frequency and data.statistics and data[present].size > 0 else None
    except Exception:
        return None


def decorate(definition, operations=OPERATIONS, share=0.2):
    """Adds operations, and writes the keys in any order. None if Anemoi cannot open the definition."""
    mapping = definition if isinstance(definition, dict) else {"dataset": definition}
    data = attempt(mapping)
    for operation in operations:
        if data is not None and random.random() < share:
            longer = {**mapping, **operation(data)}
            if (result := attempt(longer)) is not None:
                mapping, data = longer, result
    return None if data is None else dict(random.sample(list(mapping.items()), len(mapping)))


def cutout(_):
    names = random.choice([["outer.zip"], ["inner.zip"], ["inner.zip", "outer.zip"]])
    grids = [decorate({"dataset": n, "reorder": "sort"}, ON_POINTS, 0.3) for n in [*names, "globe.zarr.zip"]]
    options = {
        "min_distance_km": [0, 0, 60, 400.5],
        "max_distance_km": [700, 2500],
        "cropping_distance": [0, 7.5],
        "neighbours": [3, 8],
    }
    chosen = {key: random.choice(values) for key, values in options.items() if random.random() < 0.4}
    return {"cutout": grids, "adjust": "all", **chosen}


def of_stores(_):
    adjust = random.choice(["dates", ["start", "end", "frequency"]])
    return random.choice(
        [
            {"join": random.sample(["globe.zarr.zip", "more.zip"], 2), "adjust": adjust},
            {"concat": ["globe.zarr.zip", "later.zip"]},
            {
                "concat": ["more.zip", "later.zip"],
                "adjust": ["variables", "frequency"],
                "fill_missing_gaps": True,
            },
            {
                "grids": [{"dataset": "members.zip", "number": 2, "reorder": "sort"}, "outer.zip"],
                "adjust": "all",
            },
            ["globe.zarr.zip", "later.zip"],
        ]
    )


def of_variants(depth):
    """Combines two variants of one definition."""
    inner = compose(depth - 1)
    dates = [str(date) for date in open_dataset(inner).dates]
    half, gap = len(dates) // 2, random.choice([0, 0, 1])

    def variant(*operations, **keys):
        return decorate({"dataset": inner, **keys}, operations, 0.6)

    key = random.choice(["join", "join", "concat", "concat", "merge", "ensemble", "grids"])
    if key == "join":
        parts = [variant(select, rename, rescale, missing_dates) for _ in range(2)]
    elif key == "concat":
        parts = [
            variant(rescale, end=dates[half - 1]),
            variant(rescale, start=dates[(half + gap) % len(dates)]),
        ]
    elif key == "merge":
        step = 2 * int(open_dataset(inner).frequency.total_seconds())
        parts = [
            variant(rescale, start=dates[i % len(dates)], frequency=f"{step}s") for i in (1 + 2 * gap, 0)
        ]
    else:
        parts = [variant(rescale, missing_dates, *(ON_POINTS if key == "grids" else [])) for _ in range(2)]

    option = {"concat": {"fill_missing_gaps": True}, "merge": {"allow_gaps_in_dates": True}}.get(key, {})
    if key in ("join", "concat") and not gap and random.random() < 0.3:
        return parts
    return {key: parts, **(option if gap else {})}


def leaf(_):
    return random.choice(["globe.zarr.zip", "members.zip", "outer.zip", "outer.zip", "inner.zip"])


def compose(depth):
    while True:
        source = random.choice([leaf, leaf, cutout, cutout, of_stores] + [of_variants] * 3 * depth)
        if definition := decorate(source(depth)):
            return definition


def checksum(values, dtype):
    """Adding zero makes the sign of a zero the same."""
    return zlib.crc32((np.asarray(values).astype(dtype) + 0).tobytes())


def weighted_sums(of_variables):
    return [float(of_variables[key] @ np.sqrt(2 + np.arange(len(of_variables[key])))) for key in STATISTICS]


def digest(definition):
    data = open_dataset(definition)
    values = [data[d].transpose(1, 0, 2) for d in range(len(data)) if d not in data.missing]
    return {
        "variables": data.variables,
        "shape": [int(length) for length in data.shape],
        "missing": sorted(map(int, data.missing)),
        "dates": checksum(data.dates.astype("M8[s]"), "i8"),
        "points": checksum([data.latitudes, data.longitudes], "f8"),
        "values": checksum(values, "f4"),
        "statistics": weighted_sums(data.statistics),
        "tendencies": weighted_sums(data.statistics_tendencies("6h")),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "data" / "definitions")
    parser.add_argument("--count", type=int, default=120)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    logging.disable()
    warnings.simplefilter("ignore")
    pint.UnitRegistry = functools.cache(pint.UnitRegistry)  # Anemoi makes one for each pair of units
    options.output.mkdir(parents=True, exist_ok=True)
    os.chdir(options.output)
    write_stores()
    random.seed(options.seed)
    definitions = [compose(case % 3) for case in range(options.count)]
    cases = [json.dumps({"definition": d, "digest": digest(d)}, separators=(",", ":")) for d in definitions]
    Path("cases.json").write_text("[\n" + ",\n".join(cases) + "\n]\n")


if __name__ == "__main__":
    main()

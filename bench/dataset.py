"""Time and peak memory of tl-dataset create for an archive and one 10 times longer.

anemoi-datasets opens both.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import tlkit
from anemoi.datasets import open_dataset
from archive import START, Archive

ARCHIVE = Archive("tz", (300, 500, 700, 850), (181, 360))
DATES_A_FILE, GAP = 8, 3


def check_with_anemoi(path: Path, count: int) -> None:
    """Values, gap, statistics and metadata as anemoi-datasets gives them."""
    dataset = open_dataset(str(path))
    assert dataset.shape == (count, len(ARCHIVE.names), 1, ARCHIVE.points)
    assert dataset.variables == ARCHIVE.names and dataset.field_shape == ARCHIVE.shape
    assert dataset.missing == {GAP} and dataset.dates[0] == np.datetime64(START)
    assert dataset.frequency.total_seconds() == 6 * 3600 and dataset.latitudes[0] == 90
    np.testing.assert_allclose(dataset[count - 1][:, 0], ARCHIVE.truth(count - 1), atol=2e-3)
    np.testing.assert_allclose(dataset.statistics["stdev"], ARCHIVE.patterns.std(1, dtype="f8"), rtol=1e-4)
    change = (ARCHIVE.truth(1) - ARCHIVE.truth(0)).std(1, dtype="f8")
    np.testing.assert_allclose(dataset.statistics_tendencies()["stdev"], change, rtol=1e-4)
    variable = dataset.typed_variables["z_500"]
    assert variable.is_pressure_level and variable.level == 500 and variable.param == "z"
    assert len(open_dataset(str(path), frequency="12h", select=["t_850"]).dates) == (count + 1) // 2
    json.dumps(dataset.metadata())


def measure(folder: Path, files: list[Path], jobs: int, repeats: int) -> tuple[Path, list[float]]:
    """The dataset; and the medians of seconds, the largest process's peak in MiB, and processor seconds."""
    runs = []
    for _ in range(repeats):
        output = Path(tempfile.mkdtemp(dir=folder), "made.zarr")
        words = ["create", *map(str, files), f"--output={output}", f"--jobs={jobs}"]
        usage = tlkit.measure([tlkit.BIN / "tl-dataset", *words], output.parent, jobs)
        runs.append([usage.seconds, usage.peak_bytes / 2**20, usage.processor_seconds])
    return output, [statistics.median(column) for column in zip(*runs, strict=True)]


def main() -> None:
    """Fails if time or memory grows faster than it should."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--files", type=int, default=12, help=f"of the short archive, with {DATES_A_FILE} dates each"
    )
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Format | Dates | Seconds | Processor seconds | Peak MiB |\n|---|---|---|---|---|")
    worse = False
    for kind, write in (("netCDF", ARCHIVE.write_netcdf), ("GRIB", ARCHIVE.write_grib)):
        with tempfile.TemporaryDirectory() as name:
            files = [Path(name, f"{index:05}") for index in range(10 * options.files)]
            for index, path in enumerate(files):
                write(path, [d for d in range(index * DATES_A_FILE, (index + 1) * DATES_A_FILE) if d != GAP])
            figures = []
            for count in (options.files, len(files)):
                output, (seconds, peak, processor) = measure(
                    Path(name), files[:count], options.jobs, options.repeats
                )
                check_with_anemoi(output, count * DATES_A_FILE)
                print(
                    f"| {kind} | {count * DATES_A_FILE} | {seconds:.2f} | {processor:.2f} | {peak:.1f} |",
                    flush=True,
                )
                figures.append((processor, peak))
            worse |= figures[1][0] > 13 * figures[0][0] or figures[1][1] > 1.1 * figures[0][1]
    print("anemoi-datasets opened all four, with the right values and statistics")
    sys.exit(worse)


if __name__ == "__main__":
    main()

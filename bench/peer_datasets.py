"""Creates a dataset with anemoi-datasets, as the peer of tl-dataset in `make bench-commands`.

`anemoi-datasets create --processes` fails in release 0.5.47. These are the tasks that it would run, with the
groups of dates shared out among processes that need not import anything again.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from anemoi.datasets.create.tasks import run_task

recipe, path, parts = sys.argv[1], sys.argv[2], int(sys.argv[3])


def load(part: int) -> None:
    """Parts are numbered from 1."""
    run_task("load", path=path, parts=f"{part}/{parts}")


if __name__ == "__main__":
    run_task("init", recipe=recipe, path=path)
    with ProcessPoolExecutor(parts, get_context("fork")) as pool:
        list(pool.map(load, range(1, parts + 1)))
    run_task("finalise", path=path)

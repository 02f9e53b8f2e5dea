"""How several ranks end, or go on, when some or all of them fail."""

import json
import os
import subprocess

import pytest
import tl

pytestmark = pytest.mark.xdist_group("ranks")


def test_ranks_regroup_after_any_has_failed_in_any_call():
    environment = {
        **os.environ,
        **tl.MPI_ENVIRONMENT,
        "OMPI_MCA_memory": "^patcher",
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    program = tl.ROOT / "build/tests/fail_anywhere"
    line = [tl.MPIRUN, "--oversubscribe", "--bind-to", "none", "-n", "3", program]
    done = subprocess.run(line, env=environment, capture_output=True, text=True, timeout=300, check=False)
    assert (done.returncode, done.stdout) == (0, "40 rounds\n"), done.stderr


@pytest.mark.parametrize(
    ("word", "status", "cause"),
    [
        ("--jsno", 2, "unknown option --jsno"),
        ("parallel.shards=2", 2, "does not divide the 3 ranks"),
        ("output=/dev/null/runs", 1, "cannot create the folder"),  # which only rank 0 finds
    ],
)
def test_a_refusal_is_one_whole_line_and_needs_no_abort(small, word, status, cause):
    out, err = tl.finish(tl.start("train", *small, word, "--json", ranks=3, build=tl.PLAIN), status)
    error = json.loads(out)["error"]
    assert cause in error and not error.startswith("rank ")
    assert [line for line in err.splitlines() if cause in line] == [f"tl-train: {error}"]
    assert "MPI_ABORT" not in err


def test_a_refusal_of_one_rank_names_it_and_gives_the_job_its_status(small):
    first = [tl.MPIRUN, "--oversubscribe", "-n", "2", tl.PLAIN / "tl-train", *small, ":", "-n", "1"]
    _, err = tl.finish(tl.start("train", *small, "train.lr=fast", launcher=first, build=tl.PLAIN), 2)
    (message,) = [line for line in err.splitlines() if "train.lr" in line]
    assert message.startswith("tl-train: rank 2 on ") and "MPI_ABORT" not in err

"""The logic of the bundle's check and of its packing. The whole check needs a PyTorch wheel."""

import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tl

SCRIPTS = [str(tl.ROOT / "bench/bundle"), str(tl.ROOT / "bench")]
sys.path += SCRIPTS

import check  # noqa: E402
import node  # noqa: E402
import pack  # noqa: E402
import parts  # noqa: E402
import summary  # noqa: E402
import timing  # noqa: E402
import tracing  # noqa: E402

# check.py with other parts, which a test appends as PARTS.
DRIVER = """
import ctypes, os, subprocess, sys, time
from pathlib import Path
import check
from parts import Failed, Part, Skipped

def passes():
    yield {"answer": 42}

def ending_with(action):
    def run():
        yield {"so_far": float("nan")}
        print("its last words", flush=True)
        action()
    return run

def raising(error):
    def action():
        raise error
    return ending_with(action)

def hangs():
    # In a process group of its own, like a rank, and deaf to SIGTERM.
    child = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"], process_group=0)
    yield {"pids": [os.getpid(), child.pid]}
    child.wait()

check.all_parts = lambda node: PARTS
check.CLOSING_SECONDS = 1
"""


def start(source, *words):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(SCRIPTS), "TMPDIR": os.getcwd()}
    line = [sys.executable, "-c", f"{DRIVER}\n{source}\ncheck.main()", *words]
    return subprocess.Popen(line, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def report():
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(Path("tlkit-report.json").read_text(), parse_constant=refuse)


def statuses():
    return {name: entry["status"] for name, entry in report()["parts"].items()}


def pids_of(name):
    return Path("tlkit-report.json").exists() and summary.at(report(), "parts", name, "results", "pids")


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def test_it_goes_on_after_each_kind_of_failure():
    source = """PARTS = [
        Part("wrong", raising(Failed("it differs")), 100),
        Part("raises", raising(KeyError("key")), 100),
        Part("crashes", ending_with(lambda: ctypes.string_at(0)), 100),
        Part("exits", ending_with(lambda: os._exit(0)), 100),
        Part("hangs", lambda: iter(time.sleep(600)), 0.1, alone=True),
        Part("absent", raising(Skipped("no GPU")), 100),
        Part("dependent", passes, 100, ("wrong",)),
        Part("indirect", passes, 100, ("dependent",)),
        Part("sound", passes, 100, alone=True),
    ]"""
    out, _ = tl.finish(start(source), 1)
    assert statuses() == {
        **dict.fromkeys(["wrong", "raises", "crashes", "exits"], "failed"),
        **dict.fromkeys(["dependent", "indirect"], "not run"),
        **{"hangs": "timed out", "absent": "skipped", "sound": "passed"},
    }
    entries = report()["parts"]
    assert report()["status"] == "failed" and entries["sound"]["results"] == {"answer": 42}
    for name in ("wrong", "raises", "crashes"):
        assert entries[name]["results"] == {"so_far": "NaN"} and "its last words" in entries[name]["log"]
    assert "wrong failed: it differs" in report()["summary"] and "\n".join(report()["summary"]) in out
    tl.wait_for(lambda: os.listdir() == ["tlkit-report.json"])


def test_it_passes_if_the_chosen_parts_and_their_needs_do():
    source = """PARTS = [Part("shim", passes, 100), Part("wrong", raising(Failed("no")), 100),
        Part("a/1", passes, 100, ("shim",)), Part("a/2", raising(Skipped("no GPU")), 100)]"""
    tl.finish(start(source, "--only", "a/*"))
    assert report()["status"] == "passed"
    assert statuses() == {"shim": "passed", "a/1": "passed", "a/2": "skipped"}

    _, err = tl.finish(start(source, "--only", "b"), 2)
    assert "no part matches b; there are shim, wrong, a/1, a/2" in err


def test_the_deadline_ends_a_part_whose_own_limit_is_far_off():
    source = 'PARTS = [Part("hangs", hangs, 1000), Part("late", passes, 100, alone=True)]'
    tl.finish(start(source, "--minutes", "0.04"), 1)
    assert statuses() == {"hangs": "stopped", "late": "not run"}
    assert {entry["reason"] for entry in report()["parts"].values()} == {"the deadline came first"}


@pytest.mark.parametrize(
    "number, whole, hanging, late",
    [(signal.SIGKILL, "running", "running", "waiting"), (signal.SIGTERM, "failed", "stopped", "not run")],
)
def test_a_killed_check_leaves_its_report_and_no_process(number, whole, hanging, late):
    source = """PARTS = [Part("first", passes, 100), Part("hangs", hangs, 1000, ("first",)),
        Part("late", passes, 100, alone=True)]"""
    process = start(source)
    pids = tl.wait_for(lambda: pids_of("hangs"))
    process.send_signal(number)
    tl.finish(process, 1 if number == signal.SIGTERM else -number)
    tl.wait_for(lambda: all(map(is_gone, pids)))
    assert report()["status"] == whole and pids_of("hangs") == pids
    assert statuses() == {"first": "passed", "hangs": hanging, "late": late}


def test_parts_keep_their_order_their_needs_and_their_solitude():
    source = """
import random
def noting(name):
    def run():
        for event in "+-":
            with open("events", "a") as file:
                print(event, name, file=file)
            time.sleep(0.03)
        yield {}
    return run
random.seed(15)
PARTS = [Part(str(i), noting(i), 100, (str(random.randrange(i)),) if i % 3 == 2 else (), alone=i % 5 == 4)
         for i in range(16)]
Path("needs").write_text(repr([[int(need) for need in part.needs] for part in PARTS]))
"""
    tl.finish(start(source, "--jobs", "3"))
    needs, running, ended = json.loads(Path("needs").read_text()), set(), set()
    for event, part in ((line[0], int(line[2:])) for line in Path("events").read_text().splitlines()):
        if event == "-":
            running.remove(part)
            ended.add(part)
            continue
        assert len(running) < 3 and ended >= {*needs[part], *range(4, part, 5)}
        assert part % 5 != 4 or (not running and ended == set(range(part)))
        running.add(part)
    assert len(ended) == 16


def test_the_real_parts_need_only_earlier_ones_and_timings_run_alone():
    earlier = set()
    for part in check.all_parts(node.Node(Path())):
        assert part.name not in earlier and earlier.issuperset(part.needs)
        assert part.alone or not part.name.startswith(("tlkit/", "anemoi/", "rates"))
        earlier.add(part.name)


def full_report():
    trace = {"idle_seconds": 0.125, "groups": {"products": {"seconds": 0.5}}}
    estimate = {"step_seconds": 0.75, "parts": {"products": 0.4, "norms": 0.125, "gelu": 0.25}}
    results = {
        "node": {
            "device": "cuda",
            "gpu": "NVIDIA A100",
            "torch": "2.11",
            "precision": "bf16",
            "size": "full",
        },
        "rates": {"operations_per_second": 2.5e14, "bytes_per_second": 1.5e12},
        "plan/iberia": {"peak_bytes": 31 << 30, "estimate": {"gpus": {"A100": estimate}}},
        "tlkit/iberia": {
            "step_seconds": 0.8,
            "data_wait_seconds": 0.01,
            "gpu_bytes": 30 << 30,
            "trace": trace,
        },
        "anemoi/iberia": {"step_seconds": 2.0, "gpu_bytes": 60 << 30},
    }
    return {name: {"status": "passed", "results": values} for name, values in results.items()}


def test_the_summary_sets_the_estimate_and_anemoi_beside_the_measurement():
    lines = [" ".join(line.split()) for line in summary.summarise(full_report())]
    assert "iberia 0.8 0.75 0.01 2 2.5 30 31 60" in lines
    assert "iberia tlkit - - - 0.5 - - - - - 0.125" in lines
    assert "iberia estimate - - - 0.4 0.125 0.25 - - - -" in lines


def test_the_summary_copes_with_any_missing_results():
    def thinned(tree):
        if not isinstance(tree, dict):
            return tree
        return {key: thinned(value) for key, value in tree.items() if key == "status" or draw.random() < 0.8}

    draw = random.Random(15)
    for _ in range(200):
        entries = {name: thinned(entry) for name, entry in full_report().items()}
        assert summary.summarise(entries)[-1] == "5 passed"


@pytest.fixture
def tracer(tmp_path, monkeypatch):
    """With a stand-in for CUPTI."""
    nvcc = node.cuda_tool("nvcc")
    includes = (
        [nvcc.resolve().parents[1] / part for part in ("include", "extras/CUPTI/include")] if nvcc else []
    )
    if not any((folder / "cupti_activity.h").exists() for folder in includes):
        pytest.skip("no headers of CUPTI")
    monkeypatch.setenv("CC", str(tl.ROOT / ".env/bin/gcc"))
    flags = ["-shared", "-fPIC", *(f"-isystem{folder}" for folder in includes)]
    node.call(os.environ["CC"], *flags, tl.ROOT / "tests/bundle/cupti.c", "-o", tmp_path / "libcupti.so")
    return tracing.Tracer(tmp_path, lambda: (tmp_path / "libcupti.so", includes))


class Training(timing.Training):
    """A program whose steps end when they are waited for. Of those traced, one has a probe before it."""

    ENDS = (100, 200, 300, 400, 1000, 2000, 9000)

    def wait_for(self, steps):
        (self.folder / "run").mkdir(exist_ok=True)
        rows = [
            {"key": key, "value": value, "timestamp": end}
            for step, end in enumerate(self.ENDS[:steps], 1)
            for key, value in {timing.THROUGHPUT: 1 / step, timing.DATA_WAIT: step / 8}.items()
        ]
        (self.folder / "run/metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows) + "{")
        return super().wait_for(steps)


def traced_step(tracer, **env):
    training = Training(tracer.launch(["sleep", "600"], {**os.environ, **env}), Path())
    try:
        training.wait_for(3)
        return timing.trace_step(training, tracer)
    finally:
        training.process.kill()
        training.process.wait()


def test_a_timing_leaves_out_the_warm_up_and_keeps_the_steps_before_a_crash():
    results = {}
    with subprocess.Popen(["false"]) as process, pytest.raises(parts.Failed, match="status 1 after 7 steps"):
        for more in timing.time_steps(Training(process, Path())):
            results |= more
    assert results["each_step_seconds"] == pytest.approx([1, 2, 3, 4, 5, 6, 7])
    assert results["step_seconds"] == 5 and results["data_wait_seconds"] == 5 / 8


def test_the_tracer_gives_the_time_of_a_step_by_kernel(tracer):
    step = traced_step(tracer)
    assert [tuple(kernel.values()) for kernel in step["kernels"]] == [
        ("transfer", "transfers", 1, 0.9),
        ("nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT", "products", 1, 0.3),
        ("attention_sources_kernel", "graph_attention", 2, 0.25),
        ("memcpy", "copies", 1, 0.02),
        ("memset", "copies", 1, 0.01),
    ]
    assert [step[f"{what}_seconds"] for what in ("step", "busy", "idle")] == pytest.approx([1, 0.53, 0.47])
    assert step["groups"]["copies"] == {"launches": 2, "seconds": pytest.approx(0.03)}

    with pytest.raises(parts.Failed, match="CUPTI_ERROR_NOT_INITIALIZED"):
        traced_step(tracer, CUPTI_REFUSES="1")


def test_a_program_runs_without_a_tracer_that_cannot_be_built(tmp_path):
    tracer = tracing.Tracer(tmp_path, lambda: (tmp_path / "absent.so", []))
    assert tracer.launch(["true"], dict(os.environ)).wait() == 0
    with pytest.raises(parts.Failed, match="cannot be built"):
        tracer.toggle()


def test_packing_refuses_what_needs_a_newer_glibc(tmp_path):
    # getrandom came with glibc 2.25, and 2.3 is older, though not as text.
    Path("new.c").write_text("long getrandom(void *, long, int); long f(void) { return getrandom(0, 0, 0); }")
    subprocess.run([tl.ROOT / ".env/bin/gcc", "-shared", "-fPIC", "new.c", "-o", "new.so"], check=True)
    pack.check_glibc(tmp_path, (2, 25))
    for glibc in [(2, 24), (2, 3)]:
        with pytest.raises(SystemExit, match=r"new\.so: GLIBC_2\.25\n"):
            pack.check_glibc(tmp_path, glibc)


def test_packing_leaves_no_archive_that_is_too_large(tmp_path):
    folder, archive = tmp_path / "bundle", tmp_path / "bundle.tar.xz"
    folder.mkdir()
    (folder / "noise").write_bytes(random.Random(15).randbytes(5000))
    pack.compress(folder, archive, 10000)
    assert subprocess.check_output(["tar", "tf", archive], text=True).split() == ["bundle/", "bundle/noise"]
    with pytest.raises(SystemExit, match="over the limit"):
        pack.compress(folder, archive, 5000)
    assert not archive.exists()

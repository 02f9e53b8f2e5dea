"""Whether tlkit computes the right numbers on the device: its unit tests, and small runs of the commands."""

import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import fields
import finish
from cases import IBERIA, Case
from node import BUNDLE, Node, call, cuda_tool, logged, shared_environment, tl
from parts import Failed, Json, Results, Skipped, whole_lines

LOSS = "train_multi_dataset_loss_step"
STEPS, RESUMED_STEP = 4, 2
SCHEDULE = f"train={{steps: {STEPS}, batch: 2, lr: 1e-3, warmup: 0, checkpoint_every: {RESUMED_STEP}}}"
REFERENCE = ["device=cpu", "precision=fp32"]
# Of a relative difference from the reference. bf16 rounds each product's inputs by 0.4%.
TOLERANCES = {"fp32": 1e-3, "bf16": 5e-2}
# By cmocka's word before a test's name. Any other word means that it failed.
VERDICTS = {"RUN": "unfinished", "OK": "passed", "SKIPPED": "skipped"}


def require_close(what: str, difference: float, precision: str, slack: float = 1) -> Results:
    """Yields the difference first, so that the report has it in any case. NaN is not close."""
    yield {what: difference}
    limit = slack * TOLERANCES[precision]
    if not difference < limit:
        raise Failed(f"{what} is {difference:.2g}, and the limit is {limit:g}")


def run_suite(node: Node, suite: str, launcher: tuple[object, ...] = (), **changes: str) -> Results:
    """One of the programs in tests/unit, with each test's verdict as it comes."""
    # The path is relative since the tests split their settings at spaces.
    reference = "reference" if (BUNDLE / "reference").is_dir() else ""
    changes |= {"TL_TEST_DEVICE": node.device, "TL_TEST_DATA": reference}
    process = subprocess.Popen(
        logged(*launcher, BUNDLE / "tests" / suite),
        cwd=BUNDLE,
        env=shared_environment(TMPDIR=str(node.work), **changes),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    tests: Json = {}
    for line in process.stdout or ():
        print(line, end="", flush=True)
        if launcher and "Device not supported" in line:
            raise Skipped("compute-sanitizer does not support this device")
        if found := re.fullmatch(r"\[ +(\w+) +\] (\w+)\n", line):
            tests[found[2]] = VERDICTS.get(found[1], "failed")
            yield {"tests": tests}

    if process.wait() != 0 or "passed" not in tests.values():
        failed = [name for name, verdict in tests.items() if verdict in ("failed", "unfinished")]
        raise Failed(f"status {process.returncode}; {', '.join(failed) or 'see the log'}")


def sanitize(node: Node, tool: str) -> Results:
    """The kernel tests under one of compute-sanitizer's tools."""
    sanitizer = cuda_tool("compute-sanitizer")
    if not node.has_gpu or not sanitizer:
        raise Skipped("there is no compute-sanitizer" if node.has_gpu else "there is no GPU")

    # Libraries probe the driver with calls that may fail, and the tests check tlkit's own calls.
    options = ["--tool", tool, "--error-exitcode", "99", "--print-limit", "10", "--report-api-errors", "no"]
    if tool != "memcheck":
        # libtorch's kernels have hazards of their own. The mangled names of tlkit's hold a type tl_*_job.
        options += ["--kernel-name", "kns=_job"]
    # With libtorch's cache, an access beyond a tensor would lie within a larger allocation.
    yield from run_suite(node, "kernels", (sanitizer, *options), PYTORCH_NO_CUDA_MEMORY_CACHING="1")


def losses(run: Json) -> list[float]:
    """Of each step."""
    return [row["value"] for row in whole_lines(Path(run["folder"], "metrics.jsonl")) if row["key"] == LOSS]


def loss_difference(run: Json, reference: Json) -> float:
    """The largest relative one over the steps."""
    return max(abs(a / b - 1) for a, b in zip(losses(run), losses(reference), strict=True))


def small_settings(node: Node, case: Case) -> list[str]:
    """For a few steps of the case's small model."""
    return [*case.settings(node.work / "small", "small"), SCHEDULE, f"output={node.work}/runs"]


def keep_run(node: Node, name: str, run: Json) -> None:
    """For the parts that go on from it."""
    (node.work / f"run-{name}.json").write_text(json.dumps(run))


def kept_run(node: Node, name: str) -> Json:
    """The JSON of the training."""
    return dict(json.loads((node.work / f"run-{name}.json").read_text()))


def train(node: Node, case: Case) -> Results:
    """The reference has other tiles, so that a CPU too is not compared with itself."""
    run = tl("train", *small_settings(node, case), *node.settings)
    keep_run(node, case.name, run)
    yield {"losses": losses(run)}
    reference = tl("train", *small_settings(node, case), *REFERENCE, "train.tile=4096")
    yield from require_close("loss_difference", loss_difference(run, reference), node.facts["precision"])


def checksums(checkpoint: Path) -> dict[str, bytes]:
    """Of each tensor in a safetensors file."""
    content = checkpoint.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header, data = json.loads(content[8:end]), content[end:]
    del header["__metadata__"]
    return {name: hashlib.sha256(data[slice(*at["data_offsets"])]).digest() for name, at in header.items()}


def resume(node: Node, name: str) -> Results:
    """A run that goes back and repeats its last steps must end with the same bits."""
    run = kept_run(node, name)
    folder = shutil.copytree(run["folder"], node.folder(f"resumed-{name}") / run["run_id"])
    resumed = tl("train", "--resume", folder, "--step", RESUMED_STEP)
    if Path(resumed["checkpoint"]).samefile(run["checkpoint"]) or not (folder / "abandoned").exists():
        raise Failed("the run did not go back")

    expected, found = checksums(Path(run["checkpoint"])), checksums(Path(resumed["checkpoint"]))
    differing = [tensor for tensor in expected if found.get(tensor) != expected[tensor]]
    yield {"tensors": len(expected), "differing": len(differing)}
    if differing:
        raise Failed(f"{len(differing)} of {len(expected)} tensors differ, such as {differing[0]}")


def precisions(node: Node) -> list[str]:
    """Those in which the device can differ from the reference."""
    return ["fp32", "bf16"] if node.has_gpu else ["bf16"]


def forecast(node: Node, case: Case) -> Results:
    """Three steps on the device, against the CPU in fp32."""

    def values(*settings: str) -> fields.Floats:
        output = node.work / f"forecast-{case.name}.nc"
        request = ["--date", fields.START, "--steps", "3", "--output", output]
        tl("forecast", kept_run(node, case.name)["checkpoint"], *settings, *request)
        return fields.read_forecast(output)

    expected = values(*REFERENCE)
    for precision in precisions(node):
        found = values(f"device={node.device}", f"precision={precision}")
        yield from require_close(f"{precision}_difference", fields.difference(found, expected), precision)


def train_nowcaster(node: Node) -> Results:
    """A few steps of each of the three stages, on the N-body simulation."""
    frames = node.work / "nbody.nc"
    tl("dataset", "nbody", "--runs", 16, "--output", frames)
    recipe = [
        BUNDLE / "recipes/nowcast-nbody.yaml",
        f"domains.bodies.dataset={frames}",
        "split.validate=null",
    ]
    run = tl("train", *recipe, SCHEDULE, *node.settings, f"output={node.work}/runs")
    keep_run(node, "nowcaster", run)
    yield {"stages": len(run["stages"]), "losses": losses(run)}


def nowcast(node: Node) -> Results:
    """Guided members on the device, against the CPU in fp32."""

    def values(*settings: str) -> fields.Floats:
        output = node.work / "nowcast.nc"
        request = ["--members", "2", "--sampler-steps", "4", "--conserve-energy", "--output", output]
        tl("nowcast", kept_run(node, "nowcaster")["checkpoint"], *settings, *request)
        return fields.read_forecast(output, ["brightness"])

    expected = values(*REFERENCE)
    for precision in precisions(node):
        found = values(f"device={node.device}", f"precision={precision}")
        # Each step of the sampler takes up the rounding of the one before.
        difference = fields.difference(found, expected)
        yield from require_close(f"{precision}_difference", difference, precision, slack=3)


def two_ranks(node: Node) -> Results:
    """As replicas and as shards, against one rank. It also adds ranks to the bundle's commands."""
    finish.build_mpi()
    if node.facts.get("gpus") == 1:
        raise Skipped("there is one GPU")

    # Open MPI's settings for containers, and for jobs that were given one task.
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    allowed |= {
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    settings = [*small_settings(node, IBERIA), *node.settings]
    reference = tl("train", *settings)
    for layout, shards in {"replicas": 1, "shards": 2}.items():
        line = ["mpirun", "-n", 2, BUNDLE / "bin/tl-train", *settings, f"parallel.shards={shards}", "--json"]
        difference = loss_difference(json.loads(call(*line, **allowed)), reference)
        yield from require_close(f"loss_difference_of_{layout}", difference, node.facts["precision"])

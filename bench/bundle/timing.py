"""Times training steps of tlkit and of Anemoi, on the same model, graph and weights."""

import shutil
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import fields
import numpy as np
import tracing
from cases import Case
from correctness import require_close
from finish import anemoi_environment
from node import BUNDLE, Node, call, environment, logged, tl
from parts import Failed, Json, Results, whole_lines

# The first steps compile kernels, choose algorithms and fill the allocator.
WARM_UP_STEPS, TIMED_STEPS, TRACED_STEPS = 2, 6, 3
THROUGHPUT, DATA_WAIT = "throughput/samples_per_second", "throughput/data_wait_seconds"
PEAKS = {
    "gpu_bytes": "system/gpu_0_memory_usage_megabytes",
    "gpu_tensor_bytes": "system/gpu_0_allocated_megabytes",
    "host_bytes": "system/process_peak_memory_megabytes",
}


def base_of(node: Node, case: Case) -> Path:
    """The checkpoint that both programs start from."""
    return next(node.work.glob(f"base-{case.name}/*/last.safetensors"))


def make_base(node: Node, case: Case) -> Results:
    """Builds the graph and draws the weights on the CPU, while the GPU has other work."""
    settings = case.settings(node.work / "data", node.facts["size"])
    tl("train", *settings, "device=cpu", "train.steps=0", f"output={node.work}/base-{case.name}")
    yield {"checkpoint_bytes": base_of(node, case).stat().st_size}


def export(node: Node, case: Case) -> Results:
    """The base as one of Anemoi's checkpoints."""
    exported = tl("export", base_of(node, case), "device=cpu", "--output", node.work / f"{case.name}.ckpt")
    yield {key: exported[key] for key in ("points", "parameters")}


def run_settings(node: Node) -> list[str]:
    """One sample a step, and the same limit for the run and its plan, so that both choose the same plan."""
    limit = [f"train.memory_limit={int(0.95 * node.facts['free_bytes'])}B"] if node.has_gpu else []
    return ["train={steps: 100000, batch: 1, lr: 1e-5, rollout: 1}", *limit]


def plan(node: Node, case: Case, *settings: str) -> Results:
    """tl-plan's estimate for the timed run, which needs no GPU."""
    words = [base_of(node, case), *run_settings(node), *settings, "device=cuda", "precision=bf16"]
    planned = tl("plan", *words, CUDA_VISIBLE_DEVICES="")
    yield {key: planned[key] for key in ("parameters", "graphs", "plan", "peak_bytes", "operations")}
    yield {"estimate": planned["estimate"]}


class Training:
    """A program that trains until it is killed, with a journal like tlkit's in a subfolder of `folder`."""

    def __init__(self, process: subprocess.Popen[bytes], folder: Path) -> None:
        self.process, self.folder = process, folder

    def rows(self, key: str) -> list[Json]:
        """Those of one metric, so far."""
        journals = self.folder.glob("[!.]*/metrics.jsonl")
        return [row for journal in journals for row in whole_lines(journal) if row["key"] == key]

    def wait_for(self, steps: int) -> list[Json]:
        """Returns the row of each step, once there are so many."""
        while len(rows := self.rows(THROUGHPUT)) < steps:
            if self.process.poll() is not None:
                raise Failed(f"it ended with status {self.process.returncode} after {len(rows)} steps")
            time.sleep(0.05)
        return rows[:steps]

    def peaks(self) -> Json:
        """The most memory that it has logged."""
        logged_values = {name: [row["value"] for row in self.rows(key)] for name, key in PEAKS.items()}
        return {name: int(max(values) * 1e6) for name, values in logged_values.items() if values}


def time_steps(training: Training) -> Results:
    """Yields after each step, so that a run that is too slow for its limit still gives its figures."""
    for steps in range(1, WARM_UP_STEPS + TIMED_STEPS + 1):
        seconds = [1 / row["value"] for row in training.wait_for(steps)]
        yield {"each_step_seconds": seconds, **training.peaks()}
        if steps > WARM_UP_STEPS:
            yield {"step_seconds": statistics.median(seconds[WARM_UP_STEPS:])}
        if waits := [row["value"] for row in training.rows(DATA_WAIT)[WARM_UP_STEPS:steps]]:
            yield {"data_wait_seconds": statistics.mean(waits)}


def trace_step(training: Training, tracer: tracing.Tracer) -> Json:
    """Of a few steps, the one of median length, since tlkit probes its weights between some steps."""
    tracer.toggle()
    # The step under way is traced only in part.
    first = len(training.rows(THROUGHPUT))
    ends = [row["timestamp"] / 1000 for row in training.wait_for(first + TRACED_STEPS + 1)[first:]]
    tracer.toggle()
    training.process.kill()

    steps = sorted(pairwise(ends), key=lambda step: step[1] - step[0])
    began, ended = steps[TRACED_STEPS // 2]
    kernels, seconds = tracing.by_kernel(tracer.spans(began, ended)), round(ended - began, 3)
    return {"step_seconds": seconds, "idle_seconds": max(0, seconds - kernels["busy_seconds"]), **kernels}


def measure(node: Node, folder: Path, line: list[object], **changes: str) -> Results:
    """Times a Training and then traces it. Killing it spares the time of a last checkpoint."""
    tracer = tracing.Tracer(folder)
    training = Training(tracer.launch(logged(*line), environment(**changes)), folder)
    yield from time_steps(training)
    try:
        yield {"trace": trace_step(training, tracer)}
    except Failed as reason:
        yield {"no_trace": str(reason)}
        if node.has_gpu:
            raise
    training.process.kill()
    training.process.wait()


def time_tlkit(node: Node, case: Case, *settings: str) -> Results:
    """tl-warmstart as a user runs it, reading included."""
    folder = node.folder("-".join(["tlkit", case.name, *settings]))
    words = [base_of(node, case), *node.settings, *run_settings(node), *settings, f"output={folder}"]
    yield from measure(node, folder, [BUNDLE / "bin/tl-warmstart", *words])
    shutil.rmtree(folder)


def anemoi_command(node: Node, case: Case) -> list[object]:
    """It needs --train or --forecast."""
    script = [sys.executable, BUNDLE / "anemoi_step.py", node.work / f"{case.name}.ckpt"]
    return [*script, f"--device={node.device}", f"--members={case.members}"]


def time_anemoi(node: Node, case: Case) -> Results:
    """Anemoi's model in a plain training loop."""
    folder = node.folder(f"anemoi-{case.name}")
    line = [*anemoi_command(node, case), f"--train={folder}/run"]
    for results in measure(node, folder, line, **anemoi_environment(node)):
        yield results
        yield from whole_lines(folder / "run/setup.jsonl")


def compare_with_anemoi(node: Node, case: Case) -> Results:
    """One forecast step of both programs, which shows that the timed models are the same."""
    ours, theirs = node.work / f"tlkit-{case.name}.nc", node.work / f"anemoi-{case.name}.npy"
    tl("forecast", base_of(node, case), *node.settings, "--date", fields.START, "--output", ours)
    call(*anemoi_command(node, case), f"--forecast={theirs}", **anemoi_environment(node))

    # Both add their last input, whose size would hide the error of what they have computed.
    last_input, expected = np.load(theirs)
    difference = fields.difference(fields.read_forecast(ours) - last_input, expected - last_input)
    yield from require_close("difference", difference, node.facts["precision"])

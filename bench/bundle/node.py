"""The node that the check runs on: its folders, its PyTorch, its device, and how to run programs there."""

import json
import os
import platform
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from parts import Failed, Json, Results

BUNDLE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))


@dataclass
class Node:
    """`work` is a scratch folder. The device and the size are settled by the part `node`, unless given."""

    work: Path
    wanted_device: str | None = None
    wanted_size: str | None = None

    @cached_property
    def facts(self) -> Json:
        """What `describe` has found."""
        return dict(json.loads((self.work / "node.json").read_text()))

    @property
    def device(self) -> str:
        """As tlkit and PyTorch name it."""
        return str(self.facts["device"])

    @property
    def has_gpu(self) -> bool:
        """Whether the check runs on one."""
        return self.device == "cuda"

    @property
    def settings(self) -> list[str]:
        """tlkit's settings for the device, in its usual precision."""
        return [f"device={self.device}", f"precision={self.facts['precision']}"]

    def folder(self, name: str) -> Path:
        """A folder in the scratch folder."""
        (self.work / name).mkdir(parents=True, exist_ok=True)
        return self.work / name


def torch_folder() -> Path:
    """Found without importing PyTorch, which takes long."""
    spec = find_spec("torch")
    if not spec or not spec.origin:
        raise Failed("this Python has no PyTorch; run check.py with one that has")
    return Path(spec.origin).parent


def cuda_tool(name: str) -> Path | None:
    """A program of the CUDA toolkit, which need not be on the PATH."""
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return Path(found) if found else None


def environment(**changes: str) -> dict[str, str]:
    """Without the user's MLflow server."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    return {**kept, **changes}


def shared_environment(**changes: str) -> dict[str, str]:
    """For a program that runs beside others."""
    return environment(OMP_NUM_THREADS=str(max(1, CORES // 4)), OMP_WAIT_POLICY="passive", **changes)


def logged(*words: object) -> list[str]:
    """A command line, which also goes to the part's log."""
    line = [str(word) for word in words]
    print("$", shlex.join(line), flush=True)
    return line


def call(*words: object, **changes: str) -> str:
    """Runs a program in the bundle's folder, and returns its standard output."""
    line = logged(*words)
    done = subprocess.run(
        line, cwd=BUNDLE, env=shared_environment(**changes), stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode == 0:
        return done.stdout

    print(done.stdout, flush=True)
    raise Failed(f"{Path(line[0]).name} ended with status {done.returncode}")


def tl(command: str, *words: object, **changes: str) -> Json:
    """The JSON of one of tlkit's commands."""
    return dict(json.loads(call(BUNDLE / f"bin/tl-{command}", *words, "--json", **changes)))


def ask_driver(question: str) -> list[str]:
    """nvidia-smi's answer for each GPU; none without a driver."""
    line = ["nvidia-smi", f"--query-gpu={question}", "--format=csv,noheader"]
    try:
        return subprocess.check_output(line, text=True, timeout=5).splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def describe(node: Node) -> Results:
    """Chooses the device and the size of the models."""
    torch_folder()
    import torch

    cards = ask_driver("name,driver_version")
    device = node.wanted_device or ("cuda" if cards or torch.cuda.is_available() else "cpu")
    facts = {
        "device": device,
        "precision": "bf16" if device == "cuda" else "fp32",
        "size": node.wanted_size or ("full" if device == "cuda" else "small"),
        "cards": cards,
        "cores": CORES,
        "system": platform.platform(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda,
    }
    yield facts

    if device == "cuda":
        if not torch.cuda.is_available():
            raise Failed(f"PyTorch {torch.__version__} can use no GPU here; --device cpu checks the CPU")
        facts["gpus"] = torch.cuda.device_count()
        facts["gpu"] = torch.cuda.get_device_name()
        facts["capability"] = "".join(map(str, torch.cuda.get_device_capability()))
        facts["free_bytes"] = torch.cuda.mem_get_info()[0]
    (node.work / "node.json").write_text(json.dumps(facts))
    yield facts


def measure_rates(node: Node) -> Results:
    """The two ceilings that tl-plan's estimate is made of: large matrix products, and large copies."""
    import torch

    def seconds_of(operation: Callable[[], Any]) -> float:
        repeats, rounds = 20 if node.has_gpu else 1, []
        for _ in range(7):
            began = time.perf_counter()
            for _ in range(repeats):
                result = operation()
            result[0, 0].item()
            rounds.append((time.perf_counter() - began) / repeats)
        return sorted(rounds)[len(rounds) // 2]

    side, kind = (8192, torch.bfloat16) if node.has_gpu else (1024, torch.float32)
    matrix = torch.randn(side, side, device=node.device, dtype=kind)
    yield {"operations_per_second": 2 * side**3 / seconds_of(lambda: matrix @ matrix)}

    source = torch.randn(4 * side, 4 * side, device=node.device, dtype=kind)
    target = torch.empty_like(source)
    yield {"bytes_per_second": 2 * source.nbytes / seconds_of(lambda: target.copy_(source))}

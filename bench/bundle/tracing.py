"""Time by kernel: builds and controls tracer.c, and sums up what it writes."""

import os
import re
import shutil
import socket
import subprocess
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from node import BUNDLE, call, cuda_tool, torch_folder
from parts import Failed, Json

# The parts of tl-plan's estimate, by the names of tlkit's, libtorch's, cuBLAS's and Anemoi's kernels. The
# first match counts. Transfers from and to the host run beside the kernels.
GROUPS = {
    "transfers": r"^transfer$",
    "window_attention": r"flash|fmha",
    "graph_attention": r"^attention_|^_gt_",
    "products": r"gemm|gemv|nvjet|cutlass|cublas|splitK|xmma",
    "norms": r"^(activate|add_and_norm|norm_backward|rescale)|layer_?norm|GammaBeta",
    "gelu": r"gelu",
    "column_sums": r"^column_sums",
    "copies": r"^combine|^add_overlaps|^mem(cpy|set)$|copy|FillFunctor",
    "other": r"",
}
LISTED_KERNELS = 60


def find_cupti() -> tuple[Path, list[Path]]:
    """The library, which is PyTorch's own if it has one, and the folders of its headers and CUDA's."""
    nvcc = cuda_tool("nvcc")
    toolkit = [nvcc.resolve().parents[1] / part for part in ("", "extras/CUPTI")] if nvcc else []
    roots = [*sorted(torch_folder().parent.glob("nvidia/*")), *toolkit]
    libraries = [library for root in roots for library in sorted(root.glob("lib*/libcupti.so.*"))]
    if not libraries:
        raise Failed("neither PyTorch nor the CUDA toolkit has CUPTI")
    return libraries[0], [root / "include" for root in roots]


def build_tracer(folder: Path, cupti: Path, includes: list[Path]) -> Path:
    """Returns the library."""
    flags = ["-O2", "-fPIC", "-shared", "-pthread", *(f"-isystem{include}" for include in includes)]
    inputs = [BUNDLE / "tracer.c", cupti, f"-Wl,-rpath,{cupti.parent}"]
    call(os.environ.get("CC", "gcc"), *flags, *inputs, "-o", folder / "libtltracer.so")
    return folder / "libtltracer.so"


class Tracer:
    """Traces one program. If the library cannot be built, the program runs without it, and `toggle` fails."""

    def __init__(self, folder: Path, find: Callable[[], tuple[Path, list[Path]]] = find_cupti) -> None:
        self.output, self.library, self.problem = folder / "trace", "", ""
        try:
            self.library = str(build_tracer(folder, *find()))
        except (Failed, OSError) as reason:
            self.problem = f"the tracer cannot be built: {reason}"

    def launch(self, line: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
        """Starts the program, which is not traced yet."""
        self.socket, theirs = socket.socketpair()
        with theirs:
            changes = {
                "LD_PRELOAD": f"{self.library} {environment.get('LD_PRELOAD', '')}",
                "TL_TRACER_SOCKET": str(theirs.fileno()),
                "TL_TRACER_OUTPUT": str(self.output),
            }
            return subprocess.Popen(line, env={**environment, **changes}, pass_fds=[theirs.fileno()])

    def toggle(self) -> None:
        """Starts the trace, or ends it."""
        if self.problem:
            raise Failed(self.problem)
        self.socket.settimeout(20)
        try:
            self.socket.sendall(b".")
            with self.socket.makefile() as answers:
                answer = answers.readline().strip()
        except OSError as error:
            raise Failed(f"the tracer does not answer: {error}") from error
        if answer != "ok":
            raise Failed(f"the tracer says: {answer}" if answer else "the traced program has ended")

    def spans(self, began: float, ended: float) -> list[tuple[int, int, str]]:
        """Start, end and name of each kernel that started between two times, which are in seconds."""
        rows = (line.split(" ", 2) for line in self.output.read_text().split("\n")[:-1])
        return [(int(a), int(b), name) for a, b, name in rows if began <= int(a) / 1e9 < ended]


def demangle(names: list[str]) -> list[str]:
    """Without their parameters, but with those of their templates, which tell libtorch's kernels apart."""
    if not shutil.which("c++filt"):
        return names
    lines = subprocess.check_output(["c++filt", "--no-params"], input="\n".join(names), text=True)
    return lines.splitlines()


def busy_seconds(spans: list[tuple[int, int, str]]) -> float:
    """The time in which at least one of them ran."""
    total = reached = 0
    for start, end, _ in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total / 1e9


def by_kernel(spans: list[tuple[int, int, str]]) -> Json:
    """The seconds and launches of one step, by group and by kernel, with the longest first."""
    if not spans:
        raise Failed("CUPTI recorded no kernel within a step")
    mangled = sorted({name for _, _, name in spans})
    names = dict(zip(mangled, demangle(mangled), strict=True))
    durations: dict[str, list[int]] = defaultdict(list)
    for start, end, name in spans:
        durations[names[name]].append(end - start)

    kernels: list[Json] = []
    groups: Json = {}
    for name, each in sorted(durations.items(), key=lambda item: -sum(item[1])):
        group = next(group for group, pattern in GROUPS.items() if re.search(pattern, name, re.IGNORECASE))
        kernels.append(
            {"name": name[:240], "group": group, "launches": len(each), "seconds": sum(each) / 1e9}
        )
        total = groups.setdefault(group, {"launches": 0, "seconds": 0})
        total["launches"] += len(each)
        total["seconds"] += sum(each) / 1e9

    busy = busy_seconds([span for span in spans if span[2] != "transfer"])
    return {"busy_seconds": busy, "groups": groups, "kernels": kernels[:LISTED_KERNELS]}

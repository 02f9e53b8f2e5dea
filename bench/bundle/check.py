"""Finishes an unpacked bundle against this Python's PyTorch, then checks and times tlkit: `python check.py`.

Needs g++ with C++20. With mpicc, it adds support for several ranks. Afterwards, the commands in bin/ work.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

HERE, TORCH = Path(__file__).resolve().parent, Path(torch.__file__).parent
GPUS = torch.cuda.device_count()
DEVICE, PRECISION = ("cuda", "bf16") if GPUS else ("cpu", "fp32")
# Channels, heads, layers, the global grid O<n>, and the region's rows and columns.
CASES = {
    "narrow": (128, 8, 8, 48, 160, 184),
    "wide": (1024, 16, 16, 96, 485, 700) if GPUS else (1024, 16, 2, 16, 40, 50),
}


def call(*words: object, **environment: str) -> None:
    """Runs a program in the bundle's folder."""
    subprocess.run([str(word) for word in words], cwd=HERE, check=True, env={**os.environ, **environment})


def build_shim(scratch: Path) -> None:
    """The only code that depends on the version of libtorch."""
    sources, compiler = sorted(HERE.glob("shim/*.cpp")), os.environ.get("CXX", "g++")
    flags = [
        "-std=c++20",
        "-O2",
        "-fPIC",
        "-fopenmp",
        "-isystem",
        TORCH / "include",
        "-isystem",
        TORCH / "include/torch/csrc/api/include",
    ]
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda source: call(compiler, *flags, "-c", source, "-o", scratch / f"{source.stem}.o"),
                sources,
            )
        )
    # Loading torch_cuda registers the CUDA operators. OpenMP is libtorch's own.
    libraries = [
        "-ltorch_cpu",
        "-lc10",
        *(["-ltorch_cuda"] if torch.version.cuda else []),
        *TORCH.glob("lib/libgomp*"),
    ]
    call(
        compiler,
        "-shared",
        *scratch.glob("*.o"),
        f"-L{TORCH}/lib",
        f"-Wl,-rpath,{TORCH}/lib,--no-as-needed",
        *libraries,
        "-o",
        "lib/libtlshim.so",
    )


def build_plugins() -> None:
    """For the node's MPI and, if its CUDA is another than the bundle's, for that."""
    if shutil.which("mpicc"):
        call(
            "mpicc",
            "-O2",
            "-fPIC",
            "-shared",
            "-D_GNU_SOURCE",
            "-Isrc",
            "src/parallel/mpi/mpi.c",
            "-o",
            "lib/libtlmpi.so",
        )
    major = (torch.version.cuda or "").partition(".")[0]
    if major in ("", (HERE / "lib/cuda-version").read_text()):
        return
    if not shutil.which("nvcc"):
        print(
            f"PyTorch has CUDA {major}, and the bundle's kernels another; if they fail, put nvcc on the PATH"
        )
        return
    nvcc = ["nvcc", "-O3", "-Xcompiler=-fPIC", "-Isrc", "-Ishim", "-DTL_ISA=cuda", "-D_GNU_SOURCE"]
    targets = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=[sm_90,compute_90]"]
    kernels = [*HERE.glob("src/kernels/threads/*.c"), "src/kernels/cuda/attention.c"]
    call(*nvcc, *targets, "--threads=2", "-x", "cu", "-lib", *kernels, "-o", "lib/kernels.a")
    call(*nvcc, "-shared", "src/kernels/cuda/runtime.c", "lib/kernels.a", "-o", "lib/libtlcuda.so")
    for nccl in TORCH.parent.glob("nvidia/nccl"):
        call(
            *nvcc,
            f"-I{nccl}/include",
            f"-L{nccl}/lib",
            "-shared",
            "src/parallel/nccl/nccl.c",
            "-l:libnccl.so.2",
            "-o",
            "lib/libtlnccl.so",
        )


def product_rate() -> float:
    """Operations a second in PyTorch's large matrix products, at best."""
    size = 8192 if GPUS else 2048
    a = torch.randn(size, size, device=DEVICE, dtype=torch.bfloat16 if GPUS else torch.float32)
    best = 0.0
    for _ in range(5):
        began = time.perf_counter()
        for _ in range(10 if GPUS else 1):
            product = a @ a
        product[0, 0].item()
        best = max(best, (10 if GPUS else 1) * 2 * size**3 / (time.perf_counter() - began))
    return best


def tl(command: str, words: list[str], folder: Path, ranks: int = 1) -> dict[str, Any]:
    """A command's JSON."""
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    line = [*launcher, str(HERE / f"bin/tl-{command}"), *words, "--json"]
    return dict(json.loads(subprocess.check_output(line, cwd=folder, env=environment)))


def benchmark(name: str, folder: Path, rate: float) -> dict[str, float]:
    """Step time, memory and the share of the product rate; and, where there can be two ranks, their loss."""
    channels, heads, layers, grid, rows, columns = CASES[name]
    tl(
        "dataset",
        ["simulate", name, "--days=2", f"--grid={grid}", f"--rows={rows}", f"--columns={columns}"],
        folder,
    )
    words = [
        f"global={name}/global.zarr",
        f"domains.region.dataset={name}/region.zarr",
        f"device={DEVICE}",
        f"precision={PRECISION}",
    ]
    words += [
        f"model={{channels: {channels}, heads: {heads}, layers: {layers}}}",
        "train={steps: 6, batch: 2}",
    ]
    plan, run = tl("plan", words, folder), tl("train", words, folder)
    journal = map(json.loads, Path(run["folder"], "metrics.jsonl").read_text().splitlines())
    seconds = 2 / statistics.median(
        [row["value"] for row in journal if row["key"].startswith("throughput")][2:]
    )
    result = {
        "seconds": seconds,
        "peak_mib": run["peak_bytes"] / 2**20,
        "planned_mib": run["planned_bytes"] / 2**20,
    }
    result["share_of_product_rate"] = plan["operations"] / seconds / rate
    for shards in (1, 2) if name == "narrow" and GPUS != 1 and (HERE / "lib/libtlmpi.so").exists() else ():
        error = abs(tl("train", [*words, f"parallel.shards={shards}"], folder, 2)["loss"] / run["loss"] - 1)
        if not error < (2e-2 if GPUS else 1e-4):
            sys.exit(f"the loss of two ranks with {shards} shards differs by {error}")
        result[f"loss_error_of_{2 // shards}x{shards}_ranks"] = error
    return {key: float(f"{value:.4g}") for key, value in result.items()}


def main() -> None:
    """Ends with one line of JSON."""
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        build_shim(Path(scratch))
        build_plugins()
        for suite in ("kernels", "parity"):
            call(f"tests/{suite}", TL_TEST_DEVICE=DEVICE)
        # In a process of its own, which then holds no memory of the GPU.
        rate = float(
            subprocess.check_output(
                [sys.executable, "-c", "import check; print(check.product_rate())"], cwd=HERE
            )
        )
        result: dict[str, Any] = {name: benchmark(name, Path(scratch), rate) for name in CASES}
    result.update(
        device=torch.cuda.get_device_name() if GPUS else "cpu", torch=torch.__version__, precision=PRECISION
    )
    print(
        json.dumps(
            {**result, "product_teraflops": round(rate / 1e12, 3), "seconds": round(time.monotonic() - began)}
        )
    )


if __name__ == "__main__":
    main()

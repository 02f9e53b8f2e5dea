"""Finishes the bundle on the node: builds what depends on its PyTorch, CUDA and MPI, and unpacks Anemoi."""

import os
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from node import BUNDLE, CORES, Node, call, cuda_tool, tl, torch_folder
from parts import Failed, Results, Skipped

LIBRARIES = BUNDLE / "lib"
# The packages of the bundle's wheels.
SITE = BUNDLE / "site"


def compile_all(command: list[object], sources: list[Path], folder: Path) -> list[Path]:
    """Returns the object files."""
    objects = [folder / f"{source.parent.name}-{source.stem}.o" for source in sources]
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(lambda source, output: call(*command, "-c", source, "-o", output), sources, objects))
    return objects


def link_shim(torch: Path, folder: Path) -> None:
    """The only code that depends on the version of libtorch."""
    compiler, has_cuda = os.environ.get("CXX", "g++"), (torch / "lib/libtorch_cuda.so").exists()
    flags = ["-std=c++20", "-O2", "-fPIC", "-fopenmp", f"-DTS_HAS_CUDA={int(has_cuda)}"]
    flags += [f"-isystem{torch}/include", f"-isystem{torch}/include/torch/csrc/api/include"]
    objects = compile_all([compiler, *flags], sorted(BUNDLE.glob("shim/*.cpp")), folder)

    # Loading torch_cuda registers the CUDA operators. OpenMP is libtorch's own, and libstdc++ the bundle's.
    libraries = ["-ltorch_cpu", "-lc10", *["-ltorch_cuda"] * has_cuda, *torch.glob("lib/libgomp*")]
    search = [f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib:$ORIGIN,--no-as-needed"]
    call(compiler, "-shared", *objects, *search, *libraries, "-o", LIBRARIES / "libtlshim.so")


def build_shim(node: Node) -> Results:
    """Unless an earlier check has built it for the same PyTorch."""
    torch, stamp = torch_folder(), LIBRARIES / "shim-built-for"
    identity = f"{torch}\n{(torch / 'version.py').read_text()}"
    built_before = stamp.exists() and stamp.read_text() == identity
    if not built_before:
        stamp.unlink(missing_ok=True)
        link_shim(torch, node.folder("shim"))
    yield {"built_before": built_before, "version": tl("train", "--version")}
    stamp.write_text(identity)


def build_kernels(node: Node) -> Results:
    """If the bundle has none for PyTorch's major version of CUDA, since their runtime is linked in."""
    stamp, major = LIBRARIES / "cuda-version", (node.facts["cuda"] or "").partition(".")[0]
    packed, nvcc = stamp.read_text(), cuda_tool("nvcc")
    yield {"packed_for_cuda": packed, "rebuilt": False}
    if major in ("", packed):
        return
    if not nvcc and node.has_gpu and not packed:
        raise Failed("the bundle has no CUDA kernels, and there is no nvcc to build them; put it on the PATH")
    if not nvcc:
        return

    command: list[object] = [nvcc, "-O3", "-Xcompiler=-fPIC", "-Isrc", "-Ishim", "-DTL_ISA=cuda"]
    command += ["-D_GNU_SOURCE", f"-arch=sm_{node.facts.get('capability', 80)}"]
    runtime = BUNDLE / "src/kernels/cuda/runtime.c"
    sources = {*BUNDLE.glob("src/kernels/common/*.c"), *BUNDLE.glob("src/kernels/cuda/*.c")} - {runtime}
    objects = compile_all([*command, "-x", "cu"], sorted(sources), node.folder("cuda"))
    call(*command, "-shared", runtime, *objects, "-o", LIBRARIES / "libtlcuda.so")

    for nccl in torch_folder().parent.glob("nvidia/nccl"):
        library = [f"-I{nccl}/include", f"-L{nccl}/lib", "-l:libnccl.so.2"]
        transport = sorted(BUNDLE.glob("src/parallel/nccl/*.c"))
        call(*command, "-shared", *transport, *library, "-o", LIBRARIES / "libtlnccl.so")
    # They are for this card alone, so the next check builds them again.
    stamp.write_text("")
    yield {"rebuilt": True}


def build_mpi() -> None:
    """The transport for the node's own MPI."""
    if not shutil.which("mpicc") or not shutil.which("mpirun"):
        raise Skipped("mpicc or mpirun is not on the PATH")
    flags = ["-O2", "-fPIC", "-shared", "-D_GNU_SOURCE", "-Isrc"]
    call("mpicc", *flags, *sorted(BUNDLE.glob("src/parallel/mpi/*.c")), "-o", LIBRARIES / "libtlmpi.so")


def install_wheels(node: Node) -> Results:
    """They are pure Python, so unpacking installs them, and the node's Python stays as it is."""
    wheels = sorted(BUNDLE.glob("wheels/*.whl"))
    for wheel in wheels:
        if not (SITE / f"{'-'.join(wheel.name.split('-')[:2])}.dist-info/RECORD").exists():
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(SITE)
    yield {"wheels": [wheel.name for wheel in wheels]}
    imports = "import anemoi.models.interface, anemoi.models.models"
    call(sys.executable, "-c", imports, **anemoi_environment(node))


def anemoi_environment(node: Node) -> dict[str, str]:
    """Python finds those packages before the node's own, and keeps compiled kernels in the scratch folder."""
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(SITE), os.environ.get("PYTHONPATH")])),
        "TRITON_CACHE_DIR": str(node.work / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(node.work / "inductor"),
        "TMPDIR": str(node.work),
    }

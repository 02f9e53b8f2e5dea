"""Writes build/tlkit-bundle.tar.xz: all that an offline node needs but libtorch and CUDA (`make bundle`)."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD, ENVIRONMENT = ROOT / "build", ROOT / ".env"
FOLDER = BUILD / "tlkit-bundle"
COPIED = ["shim", "src", "recipes", "datasets", "checkpoints", "docs", "tests/data", "README.md"]
LIMIT = 50e6


def needed(binary: Path) -> list[str]:
    """The libraries that a binary names."""
    return subprocess.check_output(
        [ENVIRONMENT / "bin/patchelf", "--print-needed", binary], text=True
    ).split()


def add(binary: Path, to: Path) -> None:
    """Copies a binary, and the libraries of the environment that it needs. The shim is built on the node."""
    shutil.copy(binary, to)
    subprocess.run([next(ENVIRONMENT.glob("bin/*-strip")), "--strip-unneeded", to], check=True)
    if ENVIRONMENT not in binary.parents:
        subprocess.run(
            [ENVIRONMENT / "bin/patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", to], check=True
        )
    for name in needed(binary):
        if (ENVIRONMENT / "lib" / name).exists() and not (FOLDER / "lib" / name).exists():
            add(ENVIRONMENT / "lib" / name, FOLDER / "lib" / name)


def main() -> None:
    """Fails if the archive is over 50 MB."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name in ("bin", "lib", "tests"):
        (FOLDER / name).mkdir(parents=True)
    for name in COPIED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, FOLDER / name)
    for data in ("eccodes/definitions", "eccodes/samples", "udunits"):
        shutil.copytree(ENVIRONMENT / "share" / data, FOLDER / "bundled" / Path(data).name)
    shutil.copy(Path(__file__).with_name("check.py"), FOLDER)
    for command in (BUILD / "bin").iterdir():
        add(command, FOLDER / "bin" / command.name)
    for suite in ("kernels", "parity"):
        add(BUILD / f"tests/tlkit_test_{suite}", FOLDER / "tests" / suite)
    for library in (BUILD / "lib/libtlcuda.so", BUILD / "lib/libtlnccl.so"):
        if library.exists():
            add(library, FOLDER / "lib" / library.name)
    # Their runtime is linked in, and needs a driver of its major version.
    compiler = "".join(path.read_text() for path in BUILD.glob("CMakeFiles/*/CMakeCUDACompiler.cmake"))
    (FOLDER / "lib/cuda-version").write_text(
        "".join(re.findall(r'CMAKE_CUDA_COMPILER_VERSION "(\d+)', compiler)[:1])
    )
    archive = FOLDER.with_suffix(".tar.xz")
    subprocess.run(
        [
            "tar",
            "--create",
            "--file",
            archive,
            "--use-compress-program",
            "xz --x86 --lzma2 --threads=0",
            FOLDER.name,
        ],
        cwd=BUILD,
        check=True,
    )
    shutil.rmtree(FOLDER)
    print(f"{archive}: {archive.stat().st_size / 1e6:.1f} MB")
    sys.exit(archive.stat().st_size > LIMIT)


if __name__ == "__main__":
    main()

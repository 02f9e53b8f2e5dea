"""Writes build/tlkit-bundle.tar.xz: all that an offline node needs but PyTorch and CUDA (`make bundle`)."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = ROOT / "build"
FOLDER, ARCHIVE = BUILD / "tlkit-bundle", BUILD / "tlkit-bundle.tar.xz"

MOST_BYTES = 41 * 2**20
NEWEST_GLIBC = (2, 28)
# What a node may have to compile.
SOURCES = ["shim", "src/base", "src/kernels", "src/parallel"]
COPIED = [*SOURCES, "recipes", "datasets", "producers", "checkpoints", "docs"]
# What the suites read of tests/data.
FIXTURES = ["aifs", "ens", "ensembles", "gated", "gnn", "mixed", "odd", "prediff", "silu"]
SUITES = ["kernels", "parity", "prediff"]
# Small programs of the check, and the library of each.
HELPERS = {"compress": "blosc", "dump": "netcdf"}
# What the parity tests read of the reference data.
REFERENCE = ["data", "2025-02", "2026-08", "2026-08-ensemble", "2026-08-transformer"]
RELEASES = ["0.8-ens", "0.8-ens_truncated", "0.9-ens", "0.11-ens"]
# The libraries that come with the node: glibc's, the shim that it builds, and those of its PyTorch.
ON_THE_NODE = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util|tlshim|nccl))\.so")


def cached(name: str) -> str:
    """A variable of the build's CMake cache."""
    return str(re.findall(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[0])


def environment() -> Path:
    """The one that the build took its libraries from."""
    return Path(cached("blosc_LIBRARY")).parents[1]


def binutil(name: str) -> Path:
    """The environment's, which conda names after its target; or else the system's."""
    return next(environment().glob(f"bin/*-{name}"), Path(name))


def headers(binary: Path) -> str:
    """With its dynamic section, and the versions of symbols that it needs."""
    return subprocess.check_output([binutil("objdump"), "--private-headers", binary], text=True)


def too_new(binary: Path, glibc: tuple[int, ...]) -> list[str]:
    """The versions that the binary needs and that glibc lacks. Those without a number, such as
    GLIBC_ABI_DT_RELR, are recent or private."""
    versions = re.findall(r"\bGLIBC_(\S+)", headers(binary).partition("Version References:")[2])
    lacking = {v for v in versions if not v[0].isdigit() or tuple(map(int, v.split("."))) > glibc}
    return [f"GLIBC_{version}" for version in sorted(lacking)]


def add(binary: Path, to: Path) -> None:
    """Copies a binary, and the libraries of the environment that it needs."""
    shutil.copy(binary, to)
    subprocess.run([binutil("strip"), "--strip-unneeded", to], check=True)
    if environment() not in binary.parents:
        patchelf = environment() / "bin/patchelf"
        subprocess.run([patchelf, "--force-rpath", "--set-rpath", "$ORIGIN/../lib", to], check=True)

    for name in re.findall(r"^ +NEEDED +(\S+)", headers(binary), re.MULTILINE):
        if ON_THE_NODE.match(name) or (FOLDER / "lib" / name).exists():
            continue
        if not (environment() / "lib" / name).exists():
            sys.exit(f"{binary} needs {name}, which is not in {environment()}/lib")
        add(environment() / "lib" / name, FOLDER / "lib" / name)


def add_programs() -> None:
    """The commands, the tests and the check's helpers."""
    for command in (BUILD / "bin").iterdir():
        add(command, FOLDER / "bin" / command.name)
    for suite in SUITES:
        add(BUILD / f"tests/tlkit_test_{suite}", FOLDER / "tests" / suite)

    for name, library in HELPERS.items():
        flags = ["-O2", f"-I{cached(f'{library}_INCLUDE_DIR')}", f"-Wl,-rpath-link,{environment()}/lib"]
        inputs = [str(HERE / f"{name}.c"), cached(f"{library}_LIBRARY")]
        subprocess.run([cached("CMAKE_C_COMPILER"), *flags, *inputs, "-o", BUILD / name], check=True)
        add(BUILD / name, FOLDER / "tests" / name)
        (BUILD / name).unlink()


def empty_icu_data() -> None:
    """They would be a sixth of the archive."""
    for library in FOLDER.glob("lib/libicudata.so.*"):
        flags = ["-shared", "-fPIC", f"-DSYMBOL=icudt{library.suffix[1:]}_dat", f"-Wl,-soname,{library.name}"]
        library.unlink()
        subprocess.run(
            [cached("CMAKE_C_COMPILER"), *flags, HERE / "no_icu_data.c", "-o", library], check=True
        )


def add_kernels() -> None:
    """With their major version of CUDA. A node builds its own if the bundle has none, or those of another."""
    libraries = [path for name in ("cuda", "nccl") if (path := BUILD / f"lib/libtl{name}.so").exists()]
    for library in libraries:
        add(library, FOLDER / "lib" / library.name)
    compiler = "".join(path.read_text() for path in BUILD.glob("CMakeFiles/*/CMakeCUDACompiler.cmake"))
    majors = re.findall(r'CMAKE_CUDA_COMPILER_VERSION "(\d+)', compiler)
    (FOLDER / "lib/cuda-version").write_text(majors[0] if libraries and majors else "")


def add_files() -> None:
    """Sources, data and the check itself."""
    for name in [*COPIED, *(f"tests/data/{fixture}" for fixture in FIXTURES)]:
        shutil.copytree(ROOT / name, FOLDER / name, ignore=shutil.ignore_patterns("*.png"))
    # PROJ's data are left out, since tlkit hands it only projections that need none.
    for data in ("eccodes/definitions", "eccodes/samples", "udunits"):
        unread = shutil.ignore_patterns("bufr")
        shutil.copytree(environment() / "share" / data, FOLDER / "bundled" / Path(data).name, ignore=unread)
    scripts = [path for path in HERE.glob("*.py") if path.name != "pack.py"]
    for path in [*scripts, HERE / "tracer.c", ROOT / "bench/synthetic.py", ROOT / "README.md"]:
        shutil.copy(path, FOLDER)


def add_reference() -> None:
    """Without it, the node skips the parity tests that read it."""
    named = os.environ.get("TL_TEST_DATA")
    reference = ROOT / (named or "../shared") / "anemoi"
    if named and not reference.is_dir():
        sys.exit(f"TL_TEST_DATA is '{named}', which has no folder anemoi; name the reference data")
    names = [*REFERENCE, *(f"releases/{name}" for name in RELEASES)]
    for path in (path for name in names for path in (reference / name).rglob("*") if path.is_file()):
        copy = FOLDER / "reference/anemoi" / path.relative_to(reference)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def add_wheels() -> None:
    """The node's Python may be of any version, so they must hold no machine code."""
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*pip, "-r", HERE / "requirements.txt", "--wheel-dir", FOLDER / "wheels"], check=True)
    for wheel in FOLDER.glob("wheels/*"):
        if not wheel.name.endswith("-none-any.whl"):
            sys.exit(f"{wheel.name} is not pure Python")


def fill() -> None:
    """Makes FOLDER anew."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name in ("bin", "lib", "tests"):
        (FOLDER / name).mkdir(parents=True)
    add_programs()
    empty_icu_data()
    add_kernels()
    add_files()
    add_reference()
    add_wheels()


def check_glibc(folder: Path, glibc: tuple[int, ...] = NEWEST_GLIBC) -> None:
    """Exits unless all machine code in the folder runs on that glibc."""
    faults = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            if file.read(4) == b"\x7fELF" and (versions := too_new(path, glibc)):
                faults.append(f"  {path.relative_to(folder)}: {', '.join(versions)}")
    if faults:
        version = ".".join(map(str, glibc))
        remedy = f"Build in an environment with sysroot_linux-64 {version}, as make does."
        sys.exit("\n".join([f"These need a newer glibc than {version}:", *faults, remedy]))


def compress(folder: Path, archive: Path, most_bytes: int = MOST_BYTES) -> None:
    """Exits, and leaves no archive, if it is too large."""
    # The commands share most of their code, and the dictionary reaches from one to the next.
    xz = "xz --x86 --lzma2=preset=6,dict=48MiB,nice=128 --threads=0 --block-size=120MiB"
    line = ["tar", "--create", "--sort=name", "--owner=0", "--group=0", "--use-compress-program", xz]
    subprocess.run([*line, "--file", archive, "--directory", folder.parent, folder.name], check=True)
    size = archive.stat().st_size
    if size > most_bytes:
        archive.unlink()
        sys.exit(f"the bundle would have {size / 2**20:.1f} MiB, over the limit of {most_bytes / 2**20:g}")
    print(f"{archive}: {size / 2**20:.1f} MiB")


def main() -> None:
    """A failure leaves the folder to be looked at."""
    ARCHIVE.unlink(missing_ok=True)
    fill()
    check_glibc(FOLDER)
    compress(FOLDER, ARCHIVE)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()

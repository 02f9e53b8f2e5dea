"""Runs any release of Anemoi: a script, or its trainer, which makes cases for tlkit to be compared with.

    .peer/bin/python bench/releases.py cases cases.yaml FOLDER [NAME...]
    .peer/bin/python bench/releases.py python 0.8 script.py [ARGUMENT...]

A release is named by its anemoi-models, or lists its packages: `0.8,graphs=0.6.1`. Only Anemoi's own packages
are installed, into build/anemoi or $TL_ANEMOI_RELEASES, and they run on the torch of the calling Python.

cases.yaml maps each case's name to the members of `Case`:

    gated: {release: "0.17", choices: [model=transformer], settings: {model.processor.qk_norm: true}}
    region: {release: "0.10", config: lam, choices: [model=gnn], rollout: 2, gradients: true}

FOLDER/NAME gets last.ckpt, inference-last.ckpt, config.yaml, case.json (releases, and tlkit's settings) and
expected.npz (see trainer.py), or error.txt. A case that is there and unchanged is not made again.
"""

import argparse
import hashlib
import importlib
import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import tlkit
import yaml  # type: ignore[import-untyped]

HOME = Path(os.environ.get("TL_ANEMOI_RELEASES", tlkit.ROOT / "build" / "anemoi"))
PACKAGES = ("models", "training", "graphs", "datasets", "utils", "transform")
# The packages that were current together. anemoi-training had no release for models 0.6 and 0.7.
RELEASES = {
    "0.4": "0.4.2 0.3.3 0.4.4 0.5.16 0.4.12 0.1.2",
    "0.5": "0.5.0 0.4.0 0.5.1 0.5.23 0.4.23 0.1.10",
    "0.6": "0.6.0 0.4.0 0.5.2 0.5.24 0.4.23 0.1.11",
    "0.7": "0.7.0 0.4.0 0.5.2 0.5.24 0.4.24 0.1.12",
    "0.8": "0.8.1 0.5.1 0.6.2 0.5.25 0.4.28 0.1.13",
    "0.9": "0.9.7 0.6.7 0.7.1 0.5.27 0.4.37 0.1.17",
    "0.10": "0.10.0 0.7.0 0.7.2 0.5.28 0.4.39 0.1.19",
    "0.11": "0.11.2 0.8.3 0.8.2 0.5.29 0.4.42 0.1.21",
    "0.12": "0.12.1 0.9.1 0.8.5 0.5.31 0.4.43 0.1.24",
    "0.13": "0.13.0 0.10.0 0.9.0 0.5.35 0.5.1 0.1.28",
    "0.14": "0.14.1 0.12.1 0.9.3 0.5.36 0.5.3 0.3.0",
    "0.15": "0.15.1 0.13.0 0.9.4 0.5.47 0.5.14 0.5.1",
    "0.16": "0.16.0 0.14.0 0.9.5 0.5.47 0.5.14 0.5.1",
    "0.17": "0.17.0 0.15.0 0.9.5 0.5.47 0.5.14 0.5.1",
    "0.18": "0.18.0 0.16.0 0.9.6 0.5.47 0.5.14 0.5.1",
    "0.19": "0.19.0 0.17.1 0.9.8 0.5.47 0.5.14 0.5.1",
}
COMMON_IMPORTS = (
    "pytorch_lightning",
    "torch_geometric.nn",
    "timm.scheduler",
    "sklearn.neighbors",
    "trimesh",
    "matplotlib.pyplot",
    "datashader",
    "mlflow",
    "zarr",
)


@dataclass
class Case:
    """A config for one release's trainer. Paths are relative to the case's folder, where the trainer runs."""

    release: str
    config: str = "config"  # a preset of the release, such as lam, stretched or ensemble_crps, or a YAML file
    choices: list[str] = field(default_factory=list)  # Hydra's overrides, such as model=transformer
    settings: dict[str, Any] = field(default_factory=dict)  # by dotted key, set after the config is shrunk
    # By default small synthetic datasets, which are written for the purpose.
    globe: str = "../data/global.zarr"
    region: str = "../data/regional.zarr"
    files: list[str] = field(default_factory=list)  # are copied into the case's folder first
    rollout: int = 1
    gradients: bool = False
    provenance: bool = False  # the checkpoints record versions and this machine's paths, as real ones do
    sources: list[str] = field(default_factory=list)  # folders that come before the release, for a fork


def versions(release: str) -> dict[str, str]:
    name, *others = release.split(",")
    if name not in RELEASES:
        sys.exit(f"there is no release {name}; choose from {', '.join(RELEASES)}")
    found = dict(zip(PACKAGES, RELEASES[name].split(), strict=True))
    return found | dict(other.split("=") for other in others)


def install(package: str, version: str) -> Path:
    """The folder that holds this package alone. It appears whole, so that several processes can share it."""
    folder = HOME / f"{package.removeprefix('anemoi-')}-{version}"
    if not folder.exists():
        HOME.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=HOME) as scratch:
            uv = [str(Path(sys.executable).with_name("uv")), "pip", "install", "--quiet", "--no-deps"]
            target = ["--python", sys.executable, "--target", f"{scratch}/package"]
            subprocess.run([*uv, *target, f"{package}=={version}"], check=True)
            if not folder.exists():
                Path(scratch, "package").rename(folder)
    return folder


def search_path(release: str, sources: Sequence[str] = ()) -> list[str]:
    """The folders from which this Python imports the release."""
    folders = [install(f"anemoi-{package}", version) for package, version in versions(release).items()]
    folders.append(install("h3", "4.3.1"))  # which older anemoi-graphs always imports
    return [*sources, *map(str, folders)]


def environment(release: str | None = None) -> dict[str, str]:
    """The variables under which this Python imports the release, and the modules of bench/."""
    folders = [*(search_path(release) if release else []), str(Path(__file__).resolve().parent)]
    return {
        **tlkit.environment(),
        "PYTHONPATH": os.pathsep.join(folders),
        # conda's Python needs its own C++ library, and torch would load the system's first.
        "LD_LIBRARY_PATH": str(Path(sys.base_prefix, "lib")),
        "ANEMOI_BASE_SEED": "1234",
        "OMP_NUM_THREADS": "1",
    }


def fingerprint(case: Case) -> str:
    """Changes with the case, its packages and the files that it names."""
    digest = hashlib.sha256(json.dumps([asdict(case), versions(case.release)], default=str).encode())
    for path in map(Path, [case.config, *case.files]):
        if path.is_file():
            digest.update(path.read_bytes())
    return digest.hexdigest()


def is_made(case: Case, folder: Path) -> bool:
    path = folder / "case.json"
    return path.exists() and json.loads(path.read_text()).get("fingerprint") == fingerprint(case)


def train_with(path: tuple[str, ...], cases: dict[str, Case], folder: Path) -> None:
    sys.path[:0] = path
    importlib.invalidate_caches()
    importlib.import_module("trainer").make_all(cases, folder)


def train_in_turn() -> None:
    """Gives each release a process, forked after the imports that they share, which take most of the time."""
    batches, folder = pickle.load(sys.stdin.buffer)
    for name in COMMON_IMPORTS:
        importlib.import_module(name)
    for path, members in batches.items():
        cases = {name: Case(**case) for name, case in members.items()}
        process = multiprocessing.get_context("fork").Process(target=train_with, args=(path, cases, folder))
        process.start()
        process.join()


def make(cases: dict[str, Case], folder: Path) -> list[str]:
    """Makes the cases that are missing. Returns the names of those that failed."""
    folder.mkdir(parents=True, exist_ok=True)
    batches: dict[tuple[str, ...], dict[str, Any]] = {}
    for name, case in cases.items():
        if not is_made(case, folder / name):
            batches.setdefault(tuple(search_path(case.release, case.sources)), {})[name] = asdict(case)

    if batches:
        line = [sys.executable, "-c", "import releases; releases.train_in_turn()"]
        subprocess.run(line, input=pickle.dumps((batches, folder.resolve())), env=environment(), check=True)
    return [name for name, case in cases.items() if not is_made(case, folder / name)]


def read_cases(path: Path) -> dict[str, Case]:
    """The config and files of a case may be given relative to the YAML file."""
    cases = {str(name): Case(**members) for name, members in yaml.safe_load(path.read_text()).items()}
    for case in cases.values():
        case.files = [str((path.parent / name).resolve()) for name in case.files]
        if case.config.endswith(".yaml"):
            case.config = str((path.parent / case.config).resolve())
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    verbs = parser.add_subparsers(dest="verb", required=True)
    python = verbs.add_parser("python")
    python.add_argument("release")
    python.add_argument("words", nargs=argparse.REMAINDER)
    maker = verbs.add_parser("cases")
    maker.add_argument("file", type=Path)
    maker.add_argument("folder", type=Path)
    maker.add_argument("names", nargs="*")
    options = parser.parse_args()

    if options.verb == "python":
        os.execve(sys.executable, [sys.executable, *options.words], environment(options.release))
    cases = read_cases(options.file)
    failed = make({name: cases[name] for name in options.names or cases}, options.folder)
    sys.exit(f"Anemoi failed on {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()

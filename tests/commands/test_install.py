"""What `cmake --install` gives, used from outside the checkout."""

import fnmatch
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tl
import yaml

TOOLS = tl.ROOT / ".env" / "bin"
STORED = tl.ROOT / "tests/data/format-1"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
pytestmark = pytest.mark.xdist_group("install")


def output(*words, **environment):
    done = subprocess.run(
        list(map(str, words)), env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing."""
    folder = tmp_path_factory.mktemp("installed")
    output(TOOLS / "cmake", "--install", tl.ROOT / "build", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "tlkit")


def test_the_installed_commands_fine_tune_on_two_ranks_without_the_build(prefix, odd):
    names = sorted(source.stem for source in tl.ROOT.glob("tools/tl-*.c"))
    assert sorted(path.name for path in prefix.glob("bin/*")) == names
    assert sorted(path.name for path in prefix.glob("share/bash-completion/completions/*")) == names
    assert {path.name for path in prefix.glob("lib/*.so")} == {
        path.name for path in tl.ROOT.glob("build/lib/*.so")
    }
    for binary in [*prefix.glob("bin/*"), *prefix.glob("lib/*.so")]:
        assert str(tl.ROOT / "build") not in output(TOOLS / "patchelf", "--print-rpath", binary)
    result = tl.run("warmstart", *odd, "train.steps=2", "train.batch=2", build=prefix / "bin", ranks=2)
    assert (result["step"], result["ranks"]) == (2, 2)


def test_the_help_leads_to_descriptions_that_plan_a_run(prefix):
    shared = Path(output(prefix / "bin/tl-plan", "--help").split()[-1])
    assert shared == prefix.resolve() / "share/tlkit"
    for name in ("recipes", "datasets", "checkpoints"):
        assert sorted(os.listdir(shared / name)) == sorted(os.listdir(tl.ROOT / name))
    plan = tl.run("plan", f"global={shared}/datasets/o96.yaml", "graph.mesh_level=3", build=prefix / "bin")
    assert plan["graphs"][0]["points"] == 40320


def write_the_manuals_programs():
    """The manual names each before its block, as in "This is `count.c`"."""
    manual = (tl.ROOT / "docs/library.md").read_text()
    programs = re.findall(r"This is `(\w+\.c(?:pp)?)`.*?```\w+\n(.*?)```", manual, re.S)
    assert len(programs) == len(re.findall(r"^```c(pp)?$", manual, re.M))
    for name, text in programs:
        Path(name).write_text(text)
    Path("CMakeLists.txt").write_text(re.findall(r"```cmake\n(.*?)```", manual, re.S)[0])


def build(prefix, source, compiler=TOOLS / "gcc", standard="c99"):
    flags = output("pkg-config", "--cflags", "--libs", "tlkit", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig")
    output(compiler, f"-std={standard}", *STRICT, source, *shlex.split(flags), "-o", "program")
    return Path("program").resolve()


def quiet_output(*words):
    """Of a program of ours, to which the library must add nothing."""
    environment = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "HOME": os.getcwd()}
    done = subprocess.run(list(map(str, words)), env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_one_header_declares_all_that_the_library_exports(prefix):
    assert [path.name for path in prefix.glob("include/**/*")] == ["tlkit.h"]
    declared = set(
        re.findall(r"^(?!typedef)\w.*?(tlkit_\w+)\(", (prefix / "include/tlkit.h").read_text(), re.M)
    )
    symbols = output("nm", "--dynamic", "--defined-only", prefix / "lib/libtlkit.so")
    assert {line.split()[-1] for line in symbols.splitlines()} == declared


def test_the_manuals_first_program_builds_with_cmake_and_with_pkg_config(prefix):
    write_the_manuals_programs()
    output(TOOLS / "cmake", "-B", "built", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_COMPILER={TOOLS}/gcc")
    output(TOOLS / "cmake", "--build", "built")
    for program in ("built/count", build(prefix, "count.c")):
        assert quiet_output(program, tl.ODD / "regional.zarr") == "221 points, 6 dates\n"


def test_the_manuals_training_stops_where_the_command_resumes(prefix, odd):
    write_the_manuals_programs()
    settings = [*odd, "train.steps=5", "train.batch=1"]
    *steps, last = quiet_output(build(prefix, "tune.c"), *settings).splitlines()
    assert [line.split(":")[0] for line in steps] == ["step 1", "step 2", "step 3"]

    resumed = tl.run("train", "--resume", last.split()[1], build=prefix / "bin")
    unbroken = tl.run("warmstart", *settings, build=prefix / "bin")
    assert resumed["checkpoint"] == last.split()[-1]
    assert tl.same_tensors(resumed["checkpoint"], unbroken["checkpoint"])


def test_the_manuals_cpp_program_forecasts_without_data(prefix):
    """Also with the system's compiler, whose libstdc++ may be older than libtorch's."""
    write_the_manuals_programs()
    for compiler in filter(None, [TOOLS / "g++", shutil.which("g++")]):
        lines = quiet_output(
            build(prefix, "steps.cpp", compiler, "c++11"), *STORED.glob("base/*")
        ).splitlines()
        assert [line.split()[2] for line in lines] == ["msl"] * 4
        assert all(9e4 < float(line.split()[4]) < 11e4 for line in lines)


@pytest.mark.parametrize(
    "run, members, perturbed", [("stopped", 1, False), ("ensemble", 6, False), ("stopped", 3, True)]
)
def test_a_programs_steps_give_the_bits_of_tl_forecast(prefix, run, members, perturbed):
    """The data ends after the third step."""
    (checkpoint,) = STORED.glob(f"{run}/*/last.safetensors")
    globe = STORED / "global.zarr"
    if perturbed:
        globe, group = "members.zarr", tl.copy_dataset(globe, "members.zarr")
        data = group["data"][:].repeat(3, axis=2)
        data[:, group.attrs["variables"].index("2t")] += np.array([[0], [0.5], [-0.5]], np.float32)
        group.array("data", data, chunks=(1, *data.shape[1:]), overwrite=True)
    settings = [f"global={globe}", f"domains.alps.dataset={STORED}/region.zarr"]
    date, steps = "2001-01-04T00", 6

    program = build(prefix, tl.ROOT / "tests/api/dump_forecast.c")
    names = quiet_output(program, checkpoint, date, steps, members, "values", *settings).split()
    values = np.fromfile("values", np.float32).reshape(steps, members, len(names), -1)
    expected = tl.forecast(
        checkpoint, *settings, "--members", members, date=date, steps=steps, build=prefix / "bin"
    )
    for index, name in enumerate(names):
        np.testing.assert_array_equal(values[:, :, index], expected[name])
    assert len({values[-1, member].tobytes() for member in range(members)}) == members


def test_bash_completes_options_actions_keys_and_choices(prefix):
    Path("global data.zarr").touch()
    cases = {
        "tl-train --res": ["--resume"],
        "tl-train --resume thr": [],
        "tl-train train.lo": ["train.lora_rank=", "train.lora_scale="],
        "tl-train domains.alps.thi": ["domains.alps.thinning="],
        "tl-train mlflow.ta": ["mlflow.tags."],
        "tl-train device=c": ["cpu", "cuda"],
        "tl-train mlflow.live=": ["false", "true"],
        "tl-train glo": ["global=", r"global\ data.zarr"],
        "tl-train global=": [],
        "tl-train domains.$(touch${IFS}run).thi": ["domains.$(touch${IFS}run).thinning="],
        "tl-dataset sim": ["simulate"],
        "tl-dataset simulate sim": [],
        "tl-dataset thr": [],
    }
    script = [f". {prefix}/share/bash-completion/completions/tl-{name}" for name in ("train", "dataset")]
    for line in cases:
        words = line.split(" ")
        arguments = shlex.join([words[0], words[-1].split("=")[-1], words[-2]])
        script += [
            f"COMP_LINE={shlex.quote(line)} COMP_POINT={len(line)}",
            f"$(complete -p {words[0]} | grep -o '_[^ ]*') {arguments}",
            '(IFS=,; echo "${COMPREPLY[*]}")',
        ]
    found = output("bash", "-c", "\n".join(script), PATH=f"{prefix}/bin:{os.environ['PATH']}").splitlines()
    assert [sorted(filter(None, line.split(","))) for line in found] == [sorted(x) for x in cases.values()]
    assert not Path("run").exists()
    assert "bash, zsh or fish" in tl.refused("sync", "--completion", "csh", status=2)


def listed_keys(command):
    text = output(tl.PLAIN / f"tl-{command}", "--help").partition("defaults:\n")[2]
    return {line.split()[0] for line in text.splitlines()}


@pytest.mark.parametrize(
    "command, listed, left_out",
    [
        ("train", "model.channels train.lr vae.widths stages.NAME.KEY", ""),
        ("warmstart", "train.lr nowcast.part", "model.channels"),
        ("fork", "train.lr mlflow.uri", "model.channels"),
        (
            "forecast",
            "global domains.NAME.units.NAME train.seed device",
            "train.lr vae.widths stages.NAME.KEY",
        ),
        ("nowcast", "domains.NAME.zr_b nowcast.guidance", "global train.lr graph.mesh"),
        ("verify", "global domains.NAME.zr_b split.validate mlflow.uri", "train.lr mlflow.live"),
        ("export", "global domains.NAME.dataset", "vae.widths mlflow.uri train.checkpoint_every"),
        ("graph", "graph.mesh domains.NAME.margin_km", "train.steps vae.widths"),
        ("plan", "train.rollout parallel.shards stages.NAME.KEY domains.NAME.zr_b vae.widths", "mlflow.uri"),
    ],
)
def test_help_and_completion_have_the_settings_that_bear_on_a_command(command, listed, left_out):
    keys = listed_keys(command)
    assert set(listed.split()) <= keys and not set(left_out.split()) & keys
    completed = set(re.findall(r" ([\w.]+)=", output(tl.PLAIN / f"tl-{command}", "--completion", "bash")))
    assert completed & listed_keys("train") == {key for key in keys if "NAME" not in key}


def test_each_pattern_that_chooses_settings_matches_one():
    sources = "".join(path.read_text() for path in sorted(tl.ROOT.glob("tools/*.[ch]")))
    lists = re.findall(r'(?:\.keys =|_KEYS)((?:[\s\\]*"[^"]*")+)', sources)
    patterns = " ".join(re.findall(r'"([^"]*)"', " ".join(lists))).split()
    keys = [key.replace("NAME", "*") for key in listed_keys("train")] + ["stages"]
    assert len(patterns) > 50 and [pattern for pattern in patterns if not fnmatch.filter(keys, pattern)] == []


def test_the_help_of_an_action_has_only_its_options():
    whole, create = (output(tl.PLAIN / "tl-dataset", *words, "--help") for words in ([], ["create"]))
    assert "--bodies" in whole and "--regrid" in whole
    assert "--regrid" in create and "--overwrite" in create and "--bodies" not in create


def test_the_conda_recipe_has_the_builds_version_and_libraries(prefix):
    recipe = yaml.safe_load((tl.ROOT / "packaging/recipe.yaml").read_text())
    assert f"Version: {recipe['package']['version']}\n" in (prefix / "lib/pkgconfig/tlkit.pc").read_text()
    ours = yaml.safe_load((tl.ROOT / "environment.yml").read_text())["dependencies"]
    tools = {"gcc", "gxx", "cmake", "ninja", "patchelf", "cmocka"}
    variants, *common = recipe["requirements"]["host"]
    assert variants["then"][0].removesuffix(" cpu*") == variants["else"][0].removesuffix(" cuda*")
    host = [variants["then"][0].removesuffix(" cpu*"), *common]
    assert host == [line for line in ours if line.split()[0] not in tools]

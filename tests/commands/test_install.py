"""What `cmake --install` gives, used from outside the checkout."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import tl
import yaml

TOOLS = tl.ROOT / ".env" / "bin"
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


def test_the_manuals_program_builds_with_cmake_and_with_pkg_config(prefix):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (tl.ROOT / "docs/install.md").read_text(), re.S))
    Path("count.c").write_text(blocks["c"])
    Path("CMakeLists.txt").write_text(blocks["cmake"])
    output(TOOLS / "cmake", "-B", "built", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_COMPILER={TOOLS}/gcc")
    output(TOOLS / "cmake", "--build", "built")
    flags = shlex.split(
        output("pkg-config", "--cflags", "--libs", "tlkit", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig")
    )
    output(TOOLS / "gcc", "count.c", *flags, "-o", "count")
    for program in ("built/count", "./count"):
        assert output(program, tl.ODD / "regional.zarr") == "221 points, 6 dates\n"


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


def test_the_conda_recipe_has_the_builds_version_and_libraries(prefix):
    recipe = yaml.safe_load((tl.ROOT / "packaging/recipe.yaml").read_text())
    assert f"Version: {recipe['package']['version']}\n" in (prefix / "lib/pkgconfig/tlkit.pc").read_text()
    ours = yaml.safe_load((tl.ROOT / "environment.yml").read_text())["dependencies"]
    tools = {"gcc", "gxx", "cmake", "ninja", "patchelf", "cmocka"}
    variants, *common = recipe["requirements"]["host"]
    assert variants["then"][0].removesuffix(" cpu*") == variants["else"][0].removesuffix(" cuda*")
    host = [variants["then"][0].removesuffix(" cpu*"), *common]
    assert host == [line for line in ours if line.split()[0] not in tools]

"""The rules of CI: the order of the folders, and what happens without the reference data."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tl


def call(*words, data=None, **variables):
    """The status and output of a program, with TL_TEST_DATA set to `data` or not at all."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("TL_TEST", "PYTEST"))}
    env |= variables | ({} if data is None else {"TL_TEST_DATA": str(data)})
    done = subprocess.run(words, env=env, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def layers(tree):
    """Checks a tree that is given as each file's includes."""
    for name, includes in tree.items():
        Path("src", name).parent.mkdir(parents=True, exist_ok=True)
        Path("src", name).write_text("".join(f'#include "{header}"\n' for header in includes.split()))
    return call(sys.executable, tl.ROOT / ".ci/layers.py", "src")


def test_includes_that_lead_down_pass():
    tree = {"base/a.h": "shim.h", "base/a.c": "base/a.h", "base/b.c": "base/a.h", "model/x/c.c": "base/b.h"}
    assert layers(tree) == (0, "layers: 3 modules are in order\n")


@pytest.mark.parametrize(
    ("tree", "fault"),
    [
        ({"base/a.c": "model/x/b.h"}, "base/a includes model/x/b, whose folder comes later"),
        (
            {"base/a.c": "base/b.h", "base/b.h": "base/a.h"},
            "a circle of includes: base/a -> base/b -> base/a",
        ),
        (
            {"geo/a.c": "geo/b.h", "geo/b.c": "geo/x/c.h", "geo/x/c.c": "geo/a.h"},
            "a circle of includes: geo/a -> geo/b -> geo/x/c -> geo/a",
        ),
        ({"misc/a.c": "base/b.h"}, "src/misc is not listed in layers.py"),
        ({"base/a.c": "misc/b.h"}, "src/misc is not listed in layers.py"),
    ],
)
def test_includes_that_lead_up_or_round_are_named(tree, fault):
    assert layers(tree) == (1, fault + "\n")


def test_lint_reads_every_header():
    pattern = re.search(r"HeaderFilterRegex: '(.*)'", (tl.ROOT / ".clang-tidy").read_text())[1]
    folders = ("include", "shim", "src", "tools", "tests")
    headers = [path for folder in folders for path in (tl.ROOT / folder).rglob("*.h")]
    assert [path for path in headers if not re.search(pattern, f"/{path.relative_to(tl.ROOT)}")] == []


@pytest.fixture
def checkout(monkeypatch):
    """A made-up checkout as the working folder, beside whole data, a part of it, and an empty folder."""
    for folder in ("checkout", "whole/anemoi/data", "part/anemoi", "empty"):
        Path(folder).mkdir(parents=True)
    monkeypatch.chdir("checkout")
    return Path.cwd()


def unit_test(data):
    program = tl.ROOT / "build/tests/tlkit_test_base"
    return call(program, data=data, CMOCKA_TEST_FILTER="the_reference_data_is_found")


def command_test(data):
    folder = Path("tests/commands")
    folder.mkdir(parents=True)
    for name in ("conftest.py", "tl.py", "warm.py"):
        shutil.copyfile(tl.ROOT / folder / name, folder / name)
    (folder / "servers.py").touch()
    (folder / "test_data.py").write_text('import tl\n\ndef test_data():\n    tl.shared("anemoi/data")\n')
    return call(sys.executable, "-m", "pytest", "-q", folder, data=data, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


@pytest.mark.parametrize("suite", [unit_test, command_test])
@pytest.mark.parametrize(
    ("data", "passes", "words"),
    [
        (None, True, "skipped"),
        ("../whole", True, "passed"),
        ("../mistyped", False, "tl_test_data is '../mistyped', which is no folder"),
        ("../empty", False, "tl_test_data is '../empty', which has no folder anemoi"),
        ("../part", False, "the reference data lacks"),
    ],
)
def test_only_an_unset_variable_lets_tests_skip(checkout, suite, data, passes, words):
    status, output = suite(data)
    assert (status == 0) == passes and words in output.lower(), output
    assert ("skipped" in output.lower()) == (data is None), output


def test_ci_needs_the_data_and_names_it_to_the_tests(checkout):
    for folder in (".ci", "bin"):
        Path(folder).mkdir()
    shutil.copy(tl.ROOT / ".ci/run", ".ci")
    Path("bin/make").write_text('#!/bin/sh\necho "$* with $TL_TEST_DATA"\n')
    Path("bin/make").chmod(0o755)
    path = f"{checkout}/bin:{os.environ['PATH']}"

    status, output = call("bash", ".ci/run", PATH=path)
    assert status == 1 and output.startswith("CI needs the reference data"), output

    Path("../whole").rename("../shared")
    status, output = call("bash", ".ci/run", PATH=path)
    assert status == 0 and " test with ../shared\n" in output, output

import os

import pytest
import servers
import tl


def pytest_configure():
    """Refuses a wrong TL_TEST_DATA before any test, and makes it absolute, since tests change the folder."""
    folder = tl.reference_folder()
    if os.environ.get("TL_TEST_DATA"):
        os.environ["TL_TEST_DATA"] = str(folder)


def uses_a_fixture_of_its_module(test):
    definitions = test._fixtureinfo.name2fixturedefs.values()
    return any(overrides[-1].scope == "module" for overrides in definitions)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """Gives the tests that share a module's fixture to one worker, so that it is made only once."""
    for test in items:
        if uses_a_fixture_of_its_module(test) and not test.get_closest_marker("xdist_group"):
            test.add_marker(pytest.mark.xdist_group(test.path.stem))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.hookimpl(tryfirst=True)  # before the test's fixtures are made
def pytest_runtest_setup(item):
    """A fork has fewer pages of its libraries resident, so tests that measure memory start commands anew."""
    tl.may_fork = not item.get_closest_marker("cold")


@pytest.fixture(scope="session")
def planet(tmp_path_factory):
    """Simulated global.zarr and region.zarr."""
    folder = tmp_path_factory.mktemp("planet")
    tl.run(
        "dataset", "simulate", folder, "--days", 8, "--grid", 6, "--rows", 9, "--columns", 11, build=tl.PLAIN
    )
    return folder


@pytest.fixture(scope="session")
def small(planet):
    """The settings of a small stretched model."""
    return [
        f"global={planet}/global.zarr",
        f"domains.alps.dataset={planet}/region.zarr",
        "model={channels: 16, heads: 2, layers: 1, learned_channels: 2}",
        "graph={mesh_level: 1, encoder_neighbours: 6}",
        "split={train: [2001-01-01, 2001-01-06], validate: [2001-01-07, 2001-01-08]}",
        "train={steps: 6, batch: 2, lr: 3e-3, warmup: 2}",
    ]


@pytest.fixture
def odd():
    """A checkpoint of Anemoi's, with its data."""
    return [
        tl.ODD / "last.ckpt",
        f"global={tl.ODD}/global.zarr",
        f"domains.sea.dataset={tl.ODD}/regional.zarr",
    ]


@pytest.fixture(scope="session")
def mlflow_server():
    """MLflow on SQLite. The prefix moves its web pages, but not its API."""
    with servers.mlflow("sqlite:///mlflow.db", "--static-prefix", "/pages") as server:
        yield server

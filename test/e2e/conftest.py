"""Makes every test repeatable, and keeps the long sweeps out of a plain run."""

import os
import subprocess

import pytest
import torch

from tallow.abi import BUILD


def pytest_configure():
    os.environ["TALLOW_CACHE_MB"] = "0"  # Tests must compile, and leave the user's cache alone.


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="also run the tests marked `sweep`")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--sweep"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("sweep")])
        items[:] = [x for x in items if not x.get_closest_marker("sweep")]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The prefix of a `cmake --install`, moved afterwards so that nothing can rely on its path."""
    folder = tmp_path_factory.mktemp("installed")
    command = ["cmake", "--install", BUILD, "--prefix", folder / "before"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return (folder / "before").rename(folder / "after")

"""Makes every test repeatable, and keeps the long sweeps out of a plain run."""

import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="also run the tests marked `sweep`")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--sweep"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("sweep")])
        items[:] = [x for x in items if not x.get_closest_marker("sweep")]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)

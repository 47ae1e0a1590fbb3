"""Makes every test repeatable, chooses its targets, and keeps the long sweeps out of a plain run.

A test runs on the CPU, or on all targets if it is marked `every_target`, or on those that
`--target` names. `harness.check` goes through them itself, so that it exports a program and runs
eager only once. A test that calls the compiler takes the fixture `each_target`, and is repeated.
"""

import contextlib
import functools
import os
import subprocess

import pytest
import torch

import harness
import mock_cuda
import tallow
from conformance.cuda_tensors import tracing_on_cuda
from conformance.devices import TARGETS, use_test_devices
from tallow._bindings.abi import BUILD


def pytest_configure():
    os.environ["TALLOW_CACHE_MB"] = "0"  # Tests must compile, and leave the user's cache alone.
    use_test_devices()


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="also run the tests marked `sweep`")
    parser.addoption(
        "--cuda-tensors", action="store_true", help="trace as if the tensors were on CUDA"
    )
    parser.addoption(
        "--target",
        action="append",
        choices=(*TARGETS, "all"),
        type=str.lower,
        help="run every test of compiled programs on this target; it may be repeated",
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--sweep"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("sweep")])
        items[:] = [x for x in items if not x.get_closest_marker("sweep")]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _traced_device(request):
    is_cuda = request.config.getoption("--cuda-tensors")
    with tracing_on_cuda() if is_cuda else contextlib.nullcontext():
        yield


def _targets_of(test):
    chosen = test.config.getoption("--target")
    if not chosen:
        return TARGETS if test.get_closest_marker("every_target") else TARGETS[:1]
    return tuple(name for name in TARGETS if name in chosen or "all" in chosen)


def pytest_generate_tests(metafunc):
    if "each_target" in metafunc.fixturenames:
        metafunc.parametrize("each_target", _targets_of(metafunc.definition), indirect=True)


@pytest.fixture(autouse=True)
def _current_targets(request):
    harness.targets[:] = _targets_of(request.node)


@pytest.fixture
def each_target(request, monkeypatch):
    """One of the test's targets, which is also made the default of Tallow's functions."""
    harness.targets[:] = [request.param]
    for name in ("compile", "compile_methods", "compile_mlir"):
        monkeypatch.setattr(
            tallow, name, functools.partial(getattr(tallow, name), target=request.param)
        )
    return request.param


@pytest.fixture(scope="session")
def mock_driver():
    if os.environ["TALLOW_CUDA_DRIVER"] != str(mock_cuda.LIBRARY):
        pytest.skip("it looks inside the mock CUDA driver, but another is in use")


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The prefix of a `cmake --install`, moved afterwards so that nothing can rely on its path."""
    folder = tmp_path_factory.mktemp("installed")
    command = ["cmake", "--install", BUILD, "--prefix", folder / "before"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return (folder / "before").rename(folder / "after")

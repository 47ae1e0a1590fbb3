"""Runs the examples of torch.distributed under torchrun, with two gloo ranks on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize(
    "example", ["train_ddp.py", pytest.param("tensor_parallel.py", marks=pytest.mark.sweep)]
)
def test_example(example, tmp_path):
    """The ranks compile the same graphs at once, into one cache."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = [*torchrun, "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    cache = {"TALLOW_CACHE_DIR": str(tmp_path), "TALLOW_CACHE_MB": "10"}
    environment = os.environ | cache | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*command, EXAMPLES / example], env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("agree with one process's") == 2
    assert len(list(tmp_path.glob("*/*"))) > 2, "each pass should have several regions"

"""The dialect's checked-in table of ops is the one that the pinned PyTorch gives."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[3]


def test_the_table_is_up_to_date():
    table = (ROOT / "lib/Dialect/Torch/Schemas.inc").read_text()
    if f"PyTorch {torch.__version__.split('+')[0]}'s" not in table:
        pytest.skip("the table comes from another version of PyTorch")
    # Other tests register ops of their own, so this needs a fresh process.
    command = [sys.executable, "-c", "import generate_schemas as g; print(g.table(), end='')"]
    done = subprocess.run(command, cwd=ROOT / "scripts", capture_output=True, text=True, check=True)
    assert done.stdout == table

"""scripts/check_private_names.py, on a small package with one fault planted at a time."""

import subprocess
import sys
from pathlib import Path

CHECKER = Path(__file__).parents[3] / "scripts/check_private_names.py"
ALLOWED = """\
import sys, torch, warnings
from tallow import _torch
from tallow._torch import FakeTensorMode, decomposition_table
class Own:
    def _step(self, other):
        self._count = other._count + other._step() + torch.ops.aten._softmax(sys._getframe())
        self.table[torch.add] = other._replace(x=aten._unsafe_view.default)
"""
FAULTS = {
    "import torch._dynamo": "is private",
    "from torch.utils import _pytree": "is private",
    "from transformers.utils._deps import x": "is private",
    "torch._C.DispatchKey": "_C is private",
    "torch._count": "_count is private",
    "tensor._base": "_base is private",
    "getattr(tensor, '_version')": "_version is private",
    "make_fx(f, _allow_fake_constant=True)": "is private",
    "_torch._swapped(a, b, c)": "_swapped is private",
    "from unittest import mock": "makes patches",
    "torch.relu = None": "patches the whole process",
    "_torch.FakeTensorMode.dispatch = None": "patches the whole process",
    "setattr(FakeTensorMode, name, None)": "patches the whole process",
    "decomposition_table[op] = None": "patches the whole process",
    "vars(torch).update(x)": "patches the whole process",
    "module.__class__ = Own": "patches the whole process",
    "warnings.simplefilter('ignore')": "patches the whole process",
    "torch.backends.mkldnn.flags(False)": "patches the whole process",
}


def check(root, text):
    (package := root / "python/tallow").mkdir(parents=True)
    (package / "_torch.py").write_text("\n".join(FAULTS))
    (package / "other.py").write_text(text)
    return subprocess.run([sys.executable, CHECKER, root], capture_output=True, text=True)


def test_own_names_op_names_and_the_one_file_pass(tmp_path):
    done = check(tmp_path, ALLOWED)
    assert not done.returncode, done.stderr


def test_each_fault_is_reported_with_its_line(tmp_path):
    done = check(tmp_path, ALLOWED + "\n".join(FAULTS))
    reports = done.stderr.splitlines()[:-1]
    assert done.returncode and len(reports) == len(FAULTS), done.stderr
    for line, (report, words) in enumerate(zip(reports, FAULTS.values(), strict=True)):
        assert report.startswith(f"python/tallow/other.py:{len(ALLOWED.splitlines()) + line + 1}:")
        assert report.endswith(words)

"""scripts/check_layers.py, on a small tree with one fault planted at a time."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKER = Path(__file__).parents[3] / "scripts/check_layers.py"
TABLE = """\
# C
lib/Low
lib/Left lib/Right
lib/Top

runtime

python/package/errors.py
python/package/low
python/package
"""
TREE = {
    "scripts/layers.txt": TABLE,
    "lib/Low/Low.h": "#include <stdio.h>",
    "lib/Left/Left.h": '#include "Low/Low.h"',
    "lib/Right/Right.h": "",
    "lib/Top/Top.h": "",
    "lib/Top/Top.c": '#include "Top.h"\n#include "Left/Left.h"\n#include "Low/Low.h"',
    "runtime/run.c": "",
    "python/package/__init__.py": "from package.low import a",
    "python/package/errors.py": "import os",
    "python/package/low/a.py": "from package import errors\nfrom . import b",
    "python/package/low/b.py": "",
}
B = "python/package/low/b.py"
UPWARD = f"{B}:1: python/package/low may not use python/package/__init__.py"


def faults(root, changes):
    for name, text in (TREE | changes).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    done = subprocess.run([sys.executable, CHECKER, root], capture_output=True, text=True)
    assert done.returncode == bool(done.stderr)
    return done.stderr


def test_uses_that_point_down_pass(tmp_path):
    assert faults(tmp_path, {}) == ""


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("lib/Low/Low.c", '\n#include "Top/Top.h"', "Low.c:2: lib/Low may not use lib/Top/Top.h"),
        ("lib/Low/Low.c", "#  include <Top/Top.h>", "lib/Low may not use lib/Top/Top.h"),
        ("lib/Low/Low.c", '#include "../Top/Top.h"', "lib/Low may not use lib/Top/Top.h"),
        ("lib/Right/Right.h", '#include "Left/Left.h"', "lib/Right may not use lib/Left/Left.h"),
        ("runtime/run.c", '#include "Low/Low.h"', "runtime may not use lib/Low/Low.h"),
        ("lib/Top/New/New.c", "", "lib/Top/New/New.c: it is in no layer"),
        (B, "import package", UPWARD),
        (B, "from package import name", UPWARD),
        (B, "from .. import name", UPWARD),
        (B, "def late(): import package", UPWARD),
        (B, "from package.low.a import name", "a cycle: python/package/low/"),
        ("scripts/layers.txt", TABLE + "lib/Gone", "lib/Gone: this layer has no files"),
        ("scripts/layers.txt", TABLE + "\nlib/Top\nlib/Low", "the table has a cycle"),
    ],
)
def test_a_fault_is_reported(tmp_path, name, text, fault):
    assert fault in faults(tmp_path, {name: text})

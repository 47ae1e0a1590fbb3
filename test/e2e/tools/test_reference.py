"""The generated reference pages are current, and leave nothing out."""

import re
import subprocess
import sys
from pathlib import Path

import tallow
from commands import tool

ROOT = Path(__file__).parents[3]


def headings(page):
    lines = re.findall(r"(?m)^###.*", (ROOT / "docs/reference" / page).read_text())
    return set(re.findall(r"[\w.-]+", "\n".join(lines)))


def test_the_pages_are_current():
    command = [sys.executable, ROOT / "scripts/generate_reference.py", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_each_pass_function_and_class_has_a_heading():
    listed = re.findall(r"--((?:tallow|torch|convert-torch)[\w-]+) ", tool("tallow-opt", "--help"))
    assert listed and set(listed) <= headings("passes.md")
    headers = "".join(path.read_text() for path in (ROOT / "include/tallow").iterdir())
    assert set(re.findall(r"\b(tallow_\w+)\(", headers)) <= headings("c.md")
    assert {f"tallow.{name}" for name in tallow.__all__} <= headings("python.md")

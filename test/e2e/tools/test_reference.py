"""The generated pages and their examples are current, and the docs name only what exists."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import tallow
from commands import tool
from scripts.transcripts import refreshed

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


def test_each_pass_has_an_example_with_output():
    entries = (ROOT / "docs/reference/passes.md").read_text().split("\n### ")[1:]
    assert entries
    for entry in entries:
        name = entry.split()[0]
        command, _, output = entry.replace("\\\n", "").partition("\n$ ")[2].partition("\n")
        assert "```mlir" in entry and f"--{name}" in command, name
        assert not output.startswith("```"), name


def test_stale_output_is_replaced_and_a_failing_example_is_an_error():
    page = "```python\n# note.txt\nnew\n```\n```console\n$ tail -n 1 note.txt\nold\n```\n"
    assert refreshed(page) == page.replace("old", "new")
    with pytest.raises(SystemExit, match="This example failed"):
        refreshed("```console\n$ cat missing.txt\n```\n")


def test_the_paths_and_links_in_the_docs_exist():
    folders = "bench|cmake|docs|examples|include|lib|python|runtime|scripts|test|tools"
    missing = []
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        text = re.sub(r"(?ms)^```.*?^```$", "", page.read_text())
        # An installed prefix has a lib/ too.
        for path in re.findall(rf"[` ]((?:{folders})/(?!libTallow)[\w./-]*\w)[`/ ]", text):
            missing += [(page.name, path)] * (not (ROOT / path).exists())
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / (path or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                missing.append((page.name, f"{path}#{anchor}"))
    assert missing == []


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

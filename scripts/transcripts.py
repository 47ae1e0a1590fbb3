"""Runs the commands that the docs show, so that their output is never written by hand."""

import os
import re
import subprocess
import tempfile
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WIDTH = 100

_FILE = re.compile(r"^```\w+\n((?:#|//) ([\w.]+)\n.*?)^```$", re.MULTILINE | re.DOTALL)
_TRANSCRIPT = re.compile(r"(?<=^```console\n).*?(?=^```$)", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)


def _output(command: str, folder: str) -> str:
    """What the command prints, with long lines wrapped. It must succeed."""
    path = os.pathsep.join([f"{ROOT}/build/bin", f"{ROOT}/.venv/bin", os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "LC_ALL": "C", "TALLOW_CACHE_MB": "0"}
    done = subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode or "error:" in done.stderr:
        raise SystemExit(f"This example failed:\n$ {command}\n{done.stderr}")
    lines = textwrap.dedent(done.stdout).strip("\n").splitlines()
    wrapper = textwrap.TextWrapper(WIDTH, break_long_words=False, break_on_hyphens=False)
    output = ""
    for line in lines:
        wrapper.subsequent_indent = " " * (len(line) - len(line.lstrip()) + 4)
        output += wrapper.fill(line) + "\n"
    return output


def refreshed(page: str) -> str:
    """The page, with the output of each `$ command` in its console blocks.

    The commands run in order, in one folder. A code block whose first line is a comment with a
    file's name is that file.
    """

    def transcript(block: re.Match[str]) -> str:
        return "".join(f"$ {x}\n{_output(x, folder)}" for x in _COMMAND.findall(block[0]))

    with tempfile.TemporaryDirectory() as folder:
        for text, name in _FILE.findall(page):
            Path(folder, name).write_text(text)
        return _TRANSCRIPT.sub(transcript, page)

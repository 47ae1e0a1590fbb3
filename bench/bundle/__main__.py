"""Builds an archive that checks, times and tunes the GPU targets on another machine.

`scripts/bundle adopt REPORT` then makes the configs that it found the defaults of that chip.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import tallow_native
from bench.bundle import adopt, archive
from bench.bundle.export import ENTRIES, export_probe
from bench.bundle.remote.run import CONTENTS_FILE, PROBE

NAME = "tallow-gpu-check"


def _version() -> str:
    command = ["git", "-C", str(archive.ROOT), "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or "outside git"


def write_cases(root: Path, names: list[str], *, is_toy: bool) -> None:
    kinds = {name: entry.kind for name, entry in ENTRIES.items() if name in names}
    with torch.no_grad():
        export_probe(root / "cases" / PROBE)
        for name in kinds:
            print(f"Exporting {name}", flush=True)
            torch.manual_seed(0)
            ENTRIES[name].export(root / "cases" / name, is_toy)
    contents = {"version": _version(), "is_toy": is_toy, "cases": kinds}
    (root / CONTENTS_FILE).write_text(json.dumps(contents))


def _build(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bundle", description=__doc__)
    add = parser.add_argument
    add("-o", "--output", type=Path, default=tallow_native.PREFIX / f"{NAME}.tar.xz")
    add(
        "--cases", nargs="+", type=str.lower, choices=ENTRIES, default=list(ENTRIES), metavar="CASE"
    )
    add("--toy", action="store_true", help="shrink the timed cases, to rehearse without a GPU")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--wheels", type=Path, metavar="FOLDER", help="of this commit; by default they are built")
    add("--local", action="store_true", help="carry this build, which runs only with this MLIR")
    options = parser.parse_args(arguments)
    if not options.output.parent.is_dir() or options.output.is_dir():
        parser.error(f"{options.output} must name a file in a folder that exists")

    with tempfile.TemporaryDirectory() as folder:
        (root := Path(folder, NAME)).mkdir()
        archive.copy_system(root / "system")
        if options.local:
            archive.copy_build(root)
        elif options.wheels:
            archive.copy_wheels(root, options.wheels)
        else:
            subprocess.run([archive.ROOT / "scripts" / "wheels", folder], check=True)
            archive.copy_wheels(root, Path(folder))
        archive.copy_python(root)
        write_cases(root, options.cases, is_toy=options.toy)
        megabytes = archive.pack(root, options.output)
    print(f"Wrote {options.output}, of {megabytes:.1f} MB. On the GPU's machine, run:")
    print(f"  python3 -m tarfile -e {options.output.name} . && python3 {NAME}")


def _adopt(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bundle adopt", description=adopt.__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--vulkan", action="store_true", help="those too: they hold for any device")
    options = parser.parse_args(arguments)
    count = adopt.adopt(options.report, adopt.TABLE, with_vulkan=options.vulkan)
    print(f"Wrote {count} configs to {adopt.TABLE}. They apply from the next build on.")


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["adopt"]:
        _adopt(arguments[1:])
    else:
        _build(arguments)


if __name__ == "__main__":
    main(sys.argv[1:])

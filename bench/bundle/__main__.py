"""Builds the bundle: compiled cases without their weights, the runtime, and `run.py`."""

import argparse
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import torch

import tallow
import tallow_native
import tallow_runtime
from bench.bundle.cases import CASES, PROBE, Case
from tallow._bindings.compiler import Cpu, Program, pipeline_for
from tallow.importer import import_model
from tallow_runtime._bindings.runtime import LIBRARY_PATH

NAME = "tallow-gpu-check"
# By folder. The first runs on every NVIDIA GPU from Ampere on, and the second on Hopper only.
TARGETS = {"sm_80": "cuda:sm_80", "sm_90a": "cuda:sm_90a", "vulkan": "vulkan"}
# The bundle falls back on its own copies of these.
SYSTEM_LIBRARIES = ("libjansson.so.4", "libxxhash.so.0", "libgomp.so.1", "libvulkan.so.1")
MAX_MEGABYTES = 60


def compile_case(case: Case, targets: list[str], root: Path) -> None:
    model, inputs = case.build()
    shapes = case.dynamic_shapes and case.dynamic_shapes()
    imported = import_model(model, inputs, {}, shapes, keep_layouts=False)
    for target in targets:
        program = Program(imported.text.encode())
        program.choose_cpu(Cpu("generic"))
        program.run(pipeline_for(TARGETS[target]))
        folder = root / "code" / target / case.name
        folder.mkdir(parents=True)
        program.write_shared_object(folder / "module.so")


def copy_runtime(root: Path) -> None:
    """The package comes without its `__init__`, which would import the compiler's front end."""
    sources = shutil.ignore_patterns("__pycache__", "__init__.py", "__main__.py")
    shutil.copytree(Path(tallow.__file__).parent, root / "tallow", ignore=sources)
    shutil.copytree(Path(__file__).parent, root / "bundle", ignore=sources)
    for package in ("tallow", "bundle"):
        (root / package / "__init__.py").touch()
    (root / "__main__.py").write_text("from bundle.run import main\n\nmain()\n")

    built = shutil.ignore_patterns("__pycache__", "bin", "include", "lib")
    for module in (tallow_native, tallow_runtime):
        shutil.copytree(module.__path__[0], root / module.__name__, ignore=built)
    (root / "tallow_runtime" / "lib").mkdir()
    shutil.copy(LIBRARY_PATH, root / "tallow_runtime" / "lib")
    (root / "system").mkdir()
    listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=True)
    for name, path in reversed(re.findall(r"^\s*(\S+) .*=> (.*)$", listing.stdout, re.MULTILINE)):
        if name in SYSTEM_LIBRARIES:
            shutil.copy(path, root / "system" / name)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bundle", description=__doc__)
    parser.add_argument(
        "-o", "--output", type=Path, default=tallow_native.PREFIX / f"{NAME}.tar.gz"
    )
    parser.add_argument("--cases", nargs="+", type=str.lower, choices=CASES, default=list(CASES))
    parser.add_argument(
        "--targets", nargs="+", type=str.lower, choices=TARGETS, default=list(TARGETS)
    )
    options = parser.parse_args()
    targets = list(dict.fromkeys(options.targets))
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        root = Path(folder, NAME)
        copy_runtime(root)
        compile_case(PROBE, targets, root)
        for name in dict.fromkeys(options.cases):
            print(f"Compiling {name}", flush=True)
            compile_case(CASES[name], targets, root)
        (root / "contents.json").write_text(
            json.dumps({"cases": options.cases, "targets": targets})
        )
        megabytes = sum(file.stat().st_size for file in root.rglob("*")) / 1e6
        if megabytes >= MAX_MEGABYTES:
            raise SystemExit(
                f"The bundle would hold {megabytes:.0f} MB, not under {MAX_MEGABYTES}."
            )
        with tarfile.open(options.output, "w:gz") as archive:
            archive.add(root, NAME)
    print(f"Wrote {options.output}, which holds {megabytes:.1f} MB. On the GPU's machine, run:")
    print(f"  tar xf {options.output.name} && python3 {NAME}")


if __name__ == "__main__":
    main()

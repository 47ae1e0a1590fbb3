"""Gathers the compiler, the runner and the libraries that it may lack, and packs them."""

import lzma
import re
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import tallow_native
from bench.bundle.remote.machine import LIBDEVICE, SYSTEM_LIBRARIES
from tallow._bindings.cuda import find_libdevice

ROOT = Path(__file__).resolve().parents[2]
MAX_MEGABYTES = 60

# The front end needs a later PyTorch than the other side may have, so it stays behind.
_SOURCES = {
    ROOT / "python": "tallow/_bindings tallow/_closeness.py tallow/errors.py tallow_native "
    "tallow_runtime",
    ROOT: "bench/bundle/remote",
}
_MAIN = """from pathlib import Path

from bench.bundle.remote.run import main

main(Path(__file__).resolve().parent)
"""
# Nearly all is machine code. A higher preset takes several times as long, to save a tenth.
_FILTERS = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 2}]


def copy_python(root: Path) -> None:
    for home, names in _SOURCES.items():
        for name in names.split():
            for path in (home / name).rglob("*.py") if (home / name).is_dir() else [home / name]:
                (copy := root / path.relative_to(home)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, copy)
    for package in "tallow", "bench", "bench/bundle":
        (root / package / "__init__.py").touch()
    (root / "__main__.py").write_text(_MAIN)


def copy_wheels(root: Path, folder: Path) -> None:
    """Their libraries, tools and licences."""
    for pattern in "tallow-*.whl", "tallow_runtime-*.whl":
        if len(found := list(folder.glob(pattern))) != 1:
            raise SystemExit(f"{folder} must hold one {pattern}, as scripts/wheels writes it")
        with zipfile.ZipFile(found[0]) as wheel:
            for member in wheel.infolist():
                if not member.is_dir() and not member.filename.startswith("tallow/"):
                    Path(wheel.extract(member, root)).chmod(member.external_attr >> 16 & 0o777)


def copy_build(root: Path) -> None:
    """These need the MLIR that they were built with."""
    for package, name in (
        ("tallow_native", "libTallow.so"),
        ("tallow_runtime", "libTallowRuntime.so"),
    ):
        (folder := root / package / "lib").mkdir(parents=True)
        shutil.copy(tallow_native.PREFIX / "lib" / name, folder)


def copy_system(folder: Path) -> None:
    listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=True)
    paths = dict(reversed(re.findall(r"^\s*(\S+) .*=> (.*)$", listing.stdout, re.MULTILINE)))
    paths[LIBDEVICE] = find_libdevice()
    folder.mkdir()
    for name in *SYSTEM_LIBRARIES, LIBDEVICE:
        if not paths.get(name):
            raise SystemExit(f"the bundle carries {name}, which is missing: run scripts/setup")
        shutil.copy(paths[name], folder / name)


def pack(root: Path, output: Path) -> float:
    """Gives the megabytes. An earlier archive is replaced only by a whole one that fits."""
    packed = root.with_suffix(".tar.xz")
    with (
        lzma.open(packed, "wb", filters=_FILTERS) as file,
        tarfile.open(fileobj=file, mode="w") as tar,
    ):
        tar.add(root, root.name)
    if (megabytes := packed.stat().st_size / 1e6) >= MAX_MEGABYTES:
        raise SystemExit(f"the archive would have {megabytes:.0f} MB, not under {MAX_MEGABYTES}")
    shutil.move(packed, output)
    return megabytes

"""The last step of scripts/wheels: makes the two manylinux wheels out of the one that pip built.

A build from source keeps both packages in one wheel, so that it needs no other to be installed.
"""

import email
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RUNTIME = "tallow_runtime"

# The toolchain's packages that each wheel has code of.
IN_RUNTIME = "dlpack jansson libgcc-devel_linux-64 libgomp libvulkan-headers xxhash".split()
IN_COMPILER = IN_RUNTIME + "libstdcxx-devel_linux-64 lld llvmdev mlir zlib zstd-static".split()
# GCC's packages hold only their exception to the GPL, whose text binutils has.
GCC_LICENCES = "binutils_impl_linux-64", "COPYING3", "share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION"


def add_licences(info: Path, toolchain: Path, names: Iterable[str]) -> None:
    """Into the `.dist-info` folder, with a list of the libraries and their versions."""
    records = [json.loads(x.read_text()) for x in (toolchain / "conda-meta").glob("*.json")]
    packages = {record["name"]: record for record in records}

    def licences_of(name: str) -> Path:
        return Path(packages[name]["extracted_package_dir"], "info", "licenses")

    lines = ["This wheel has code of these packages, as conda-forge built them:\n"]
    for name in names:
        folder, package = info / "licenses" / name, packages[name]
        lines.append(f"{name} {package['version']} {package['build']}: {package['license']}")
        if "GCC-exception" in package["license"]:
            holder, gpl, exception = GCC_LICENCES
            folder.mkdir(parents=True)
            shutil.copy(licences_of(holder) / gpl, folder)
            shutil.copy(toolchain / exception, folder)
        else:
            shutil.copytree(licences_of(name), folder)
    (info / "licenses" / "NOTICE").write_text("\n".join(lines) + "\n")


def split(compiler: Path, runtime: Path) -> tuple[Path, Path]:
    """Moves the runtime's package to a tree of its own. Gives the two `.dist-info` folders."""
    (info,) = compiler.glob("*.dist-info")
    headers, _, description = (info / "METADATA").read_text().partition("\n\n")
    fields = email.message_from_string(headers)
    version = fields["Version"]
    requirement = f"Requires-Dist: tallow-runtime=={version}"
    (info / "METADATA").write_text(f"{headers}\n{requirement}\n\n{description}")

    own = runtime / f"{RUNTIME}-{version}.dist-info"
    own.mkdir(parents=True)
    shutil.move(compiler / RUNTIME, runtime)
    shutil.copy(info / "WHEEL", own)
    (own / "METADATA").write_text(
        f"Metadata-Version: {fields['Metadata-Version']}\n"
        "Name: tallow-runtime\n"
        f"Version: {version}\n"
        "Summary: Runs the modules that Tallow compiles, with only NumPy\n"
        f"Requires-Python: {fields['Requires-Python']}\n"
        "Requires-Dist: numpy\n"
    )
    return info, own


def audit(tree: Path, toolchain: Path, glibc: str, scratch: Path) -> Path:
    """auditwheel brings Jansson in, and fails on any symbol that is too new for the tag."""
    scratch.mkdir()
    subprocess.run(["wheel", "pack", tree, "--dest-dir", scratch], check=True)
    platform = f"manylinux_{glibc.replace('.', '_')}_x86_64"
    options = "--plat", platform, "--wheel-dir", scratch / "audited"
    environment = os.environ | {"AUDITWHEEL_LD_LIBRARY_PATH": str(toolchain / "lib")}
    command = ["auditwheel", "repair", *options, *scratch.glob("*.whl")]
    subprocess.run(list(map(str, command)), check=True, env=environment)
    (wheel,) = (scratch / "audited").iterdir()
    return wheel


def check_paths(wheel: Path, paths: Iterable[Path]) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            contents = archive.read(name)
            if found := [str(path) for path in paths if os.fsencode(f"{path}/") in contents]:
                sys.exit(f"{name} in {wheel.name} names {found[0]}, which is this machine's")


def main() -> None:
    whole, toolchain, glibc, folder = sys.argv[1], Path(sys.argv[2]), *sys.argv[3:]
    with tempfile.TemporaryDirectory(dir=toolchain.parent) as name:
        scratch = Path(name)
        subprocess.run(["wheel", "unpack", whole, "--dest", scratch], check=True)
        (compiler,) = scratch.iterdir()
        infos = split(compiler, scratch / RUNTIME)
        for info, packages in zip(infos, (IN_COMPILER, IN_RUNTIME), strict=True):
            add_licences(info, toolchain, packages)
            wheel = audit(info.parent, toolchain, glibc, scratch / f"packed-{info.name}")
            check_paths(
                wheel, [toolchain, *(ROOT / x for x in ("build", "lib", "runtime", ".venv"))]
            )
            print(f"{shutil.copy(wheel, folder)}: {wheel.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()

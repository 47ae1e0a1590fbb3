"""Gives a child process another Vulkan driver than the system's lavapipe.

scripts/vulkan-drivers installs the newer ones. They cannot share a process with PyTorch, whose C++
library may be older than theirs.
"""

import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / ".venv" / "vulkan"
COOPERATIVE_MATRIX = struct.pack("<2I", 2 << 16 | 17, 6022)  # its OpCapability


def _installed(name):
    if not (FOLDER / f"{name}.done").exists():
        pytest.skip(f"scripts/vulkan-drivers has not installed {name}")
    return FOLDER / name


def new_spirv_tool(name):
    return _installed("lavapipe") / "bin" / name


def new_lavapipe():
    """It has 8 by 8 by 8 matrices of f16."""
    prefix = _installed("lavapipe")
    return {
        "VK_ICD_FILENAMES": str(next(prefix.glob("share/vulkan/icd.d/lvp_icd*.json"))),
        "VK_LAYER_PATH": str(prefix / "share/vulkan/explicit_layer.d"),
        "LD_LIBRARY_PATH": str(prefix / "lib"),
        "LP_NATIVE_VECTOR_WIDTH": "256",  # for subgroups of 8
    }


def _radv(family):
    settings = {
        "RADV_FORCE_FAMILY": family,
        "RADV_DEBUG": "shaderstats,nocache",
        "TALLOW_VULKAN_VALIDATE": "0",
    }
    if family == "navi21":
        [manifest] = Path("/usr/share/vulkan/icd.d").glob("radeon_icd*.json")
        return settings | {"VK_ICD_FILENAMES": str(manifest)}
    folder = _installed("radv")
    settings["RADV_DEBUG"] += ",asm"
    return settings | {"VK_ICD_FILENAMES": str(folder / "icd.json"), "LD_LIBRARY_PATH": str(folder)}


def compile_for_amd(folder, family="navi21"):
    """Puts a saved module through AMD's shader compiler, and gives each kernel's listing.

    It fails if a matmul or an attention kernel spills. The family "navi21" has no cooperative
    matrices, and "navi31" has 16 by 16 by 16. With no GPU, the driver stops short of running code.
    """
    binaries = sorted(folder.glob("*.spv"), key=lambda x: int(x.suffixes[-2][1:]))
    codes = [code for x in binaries if COOPERATIVE_MATRIX not in (code := x.read_bytes())]
    names = [re.search(rb"[a-z_]+_\d+\w*", code)[0].decode() for code in codes]
    start = "import sys, tallow_runtime; tallow_runtime.load(sys.argv[1]).device_name"
    done = subprocess.run(
        [sys.executable, "-c", start, folder],
        env=os.environ | _radv(family),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
    *listings, rest = done.stdout.split("\n********************\n")
    assert len(listings) == len(names) and "ACO ERROR" not in done.stdout, rest
    spills = {
        name: found
        for name, listing in zip(names, listings, strict=True)
        if re.match("contraction|attention|gemv|decode_attention", name)
        if (found := re.findall(r"(?:Spilled .GPRs|Scratch size): [1-9]\d*", listing))
    }
    assert not spills, spills
    return dict(zip(names, listings, strict=True))

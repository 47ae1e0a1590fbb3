"""Tests what `cmake --install` gives, from outside the checkout."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tallow._bindings.abi import BUILD

ROOT = Path(__file__).parents[3]

PROGRAM = """
#include <tallow/compiler.h>
#include <tallow/saving.h>

int main(void) {
  TallowModule *module;
  TallowProgram *program = tallow_program_create();
  bool parsed = tallow_program_parse(program, "module {}", 9);
  tallow_program_free(program);
  return !parsed || tallow_module_open("absent", &module) == TALLOW_OK;
}
"""

HOST = """
#include <mlir-c/IR.h>
#include <tallow/compiler.h>

int main(void) {
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  tallow_register(registry);
  MlirContext context = mlirContextCreateWithRegistry(registry, false);
  return mlirTypeIsNull(mlirTypeParseGet(context, mlirStringRefCreateFromCString("!torch.int")));
}
"""

PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(Outside C)
find_package(Tallow 0.1 REQUIRED COMPONENTS MLIR)
add_executable(program program.c)
target_link_libraries(program Tallow::Compiler)
add_executable(host host.c)
target_link_libraries(host Tallow::Compiler Tallow::MLIR)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def exported(library):
    return set(run("nm", "--dynamic", "--defined-only", "--just-symbols", library).split())


def test_only_the_c_api_and_the_plugin_entry_points_are_exported(installed):
    headers = "".join(path.read_text() for path in (installed / "include/tallow").iterdir())
    declared = set(re.findall(r"^(?!typedef|static)\w.*?\b(tallow_\w+)\(", headers, re.MULTILINE))
    compiler, runtime, plugin = (
        exported(installed / f"lib/libTallow{part}.so") for part in ("", "Runtime", "Plugin")
    )
    assert compiler | runtime == declared
    assert not compiler & runtime
    assert plugin == {"mlirGetDialectPluginInfo", "mlirGetPassPluginInfo"}


@pytest.mark.parametrize("tool", ["tallow-opt", "tallow-compile", "tallow-run"])
def test_tools_need_no_build_folder(installed, tool):
    assert str(BUILD) not in run("env", "-u", "LD_PRELOAD", "ldd", installed / "bin" / tool)
    assert tool in run(installed / "bin" / tool, "--help")


def test_cmake_package(installed, tmp_path):
    for name, text in {"CMakeLists.txt": PROJECT, "program.c": PROGRAM, "host.c": HOST}.items():
        (tmp_path / name).write_text(text)
    options = f"-DCMAKE_PREFIX_PATH={installed}", "-DCMAKE_C_COMPILER=clang-22"
    run("cmake", "-G", "Ninja", "-B", "build", *options, cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    run(tmp_path / "build/program")
    run(tmp_path / "build/host")


def test_pkg_config(installed, tmp_path):
    environment = os.environ | {"PKG_CONFIG_PATH": str(installed / "lib/pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "tallow", env=environment))
    (tmp_path / "program.c").write_text(PROGRAM)
    run("clang-22", "program.c", *flags, f"-Wl,-rpath,{installed}/lib", cwd=tmp_path)
    run(tmp_path / "a.out")


def test_a_missing_build_requirement_is_named_by_its_package(tmp_path):
    command = ["cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path, "-DJANSSON_LIBRARY="]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert "libjansson-dev" in done.stderr

"""Configures lit. CMake fills in the folders, through lit.site.cfg.py.in."""

import os
import platform

import lit.formats

config.name = "Tallow"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["e2e", "Inputs"]
config.available_features.add(platform.machine())
tools = [os.path.join(config.build_dir, "bin")]
if os.path.basename(config.build_dir) == "sanitized":
    config.available_features.add("sanitizers")
    tools.append(os.path.join(config.build_dir, os.pardir, "bin"))  # for those it lacks
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.build_dir, "test")
config.environment["PATH"] = os.pathsep.join([*tools, config.llvm_tools_dir, os.environ["PATH"]])
config.substitutions.append(
    ("%plugin", os.path.join(config.build_dir, "lib", "libTallowPlugin.so"))
)
runner_utils = os.path.join(config.llvm_tools_dir, os.pardir, "lib", "libmlir_c_runner_utils.so")
config.substitutions.append(("%runner_utils", runner_utils))

"""Where the time of a compiled call goes: by the model's modules, by kernel, and over time."""

from tallow.profiling.report import KernelProfile, ModuleProfile, Profile

__all__ = ["KernelProfile", "ModuleProfile", "Profile"]

"""The targets that the tests cover, and the devices that they run on."""

import os

TARGETS = ("cpu", "vulkan", "cuda")


def use_test_devices():
    """Makes any message from Vulkan's validation layers fail the call, in child processes too."""
    os.environ.setdefault("TALLOW_VULKAN_VALIDATE", "1")

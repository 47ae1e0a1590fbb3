"""The targets that the tests cover, and the devices that they run on."""

import os

import mock_cuda

TARGETS = ("cpu", "vulkan", "cuda")


def use_test_devices():
    """For this process and its children: the mock CUDA driver, and Vulkan's validation layer."""
    os.environ.setdefault("TALLOW_VULKAN_VALIDATE", "1")
    mock_cuda.use()

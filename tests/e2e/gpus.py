"""A GPU for tests: Mesa's software Vulkan driver or, with BATON_TEST_GPU=1, this machine's own."""

import functools
import os

import pytest
from harness import installed

IS_REAL = bool(os.environ.get("BATON_TEST_GPU"))
only_lavapipe = pytest.mark.skipif(IS_REAL, reason="it is for a described set of devices")
# This turns flash attention off, whose shaders take lavapipe a minute for each head size.
CACHE = [] if IS_REAL else ["-ctk", "f32", "-ctv", "f32"]


@functools.cache
def gpu(devices=1):
    """The variables for a process that is to have it. Lavapipe's is seen that many times."""
    if IS_REAL:
        return dict(os.environ)
    (driver,) = installed("mesa-lavapipe").glob("share/vulkan/icd.d/lvp*")
    return os.environ | {
        "VK_DRIVER_FILES": str(driver),
        "GGML_VK_VISIBLE_DEVICES": ",".join("0" * devices),
        # Optimizing the shaders would take minutes.
        "GALLIVM_PERF": "nopt",
    }

import os

import pytest
from harness import BUILD, ROOT, Server, llama_build, zoo
from jinja_reference import TEMPLATE_DIR

# Tests share the cores, and GNU's OpenMP, which Debian's llama.cpp uses, never yields as it spins.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")


@pytest.fixture(scope="session")
def server():
    """The zoo's llama on three processes."""
    with Server("-m", zoo("llama"), "--local-workers", 2, "-c", 2048, "-a", "tiny") as running:
        yield running


def is_expected(reason):
    """Whether CI may skip a test for this reason, on this machine and build."""
    is_newest = llama_build().startswith("0.7.")
    allowed = {
        "BATON_VISION_MODEL": True,
        "BATON_KUBERNETES": True,
        "OTHER_BUILD is not set": not is_newest,
        "is too old for": not is_newest,
        "comes without test-llama-archs": not is_newest,
        "the public chat templates are not in": not TEMPLATE_DIR.exists(),
        "takes the usual build": BUILD != ROOT / "build",
        "can be installed": BUILD != ROOT / "build",
        "root": os.geteuid() != 0,
        "no network namespaces": os.geteuid() != 0,
        "loopback has no IPv6 address": True,
    }
    return any(words in reason for words, holds in allowed.items() if holds)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and "CI" in os.environ and not is_expected(reason := report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"CI does not expect this skip: {reason}"
    return report

import os

import pytest
from harness import Server, zoo

# Tests share the cores, and GNU's OpenMP, which Debian's llama.cpp uses, never yields as it spins.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")


@pytest.fixture(scope="session")
def server():
    """The zoo's llama on three processes."""
    with Server("-m", zoo("llama"), "--local-workers", 2, "-c", 2048, "-a", "tiny") as running:
        yield running

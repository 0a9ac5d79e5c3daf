import pytest
from harness import Server, zoo


@pytest.fixture(scope="session")
def server():
    """The zoo's llama on three processes."""
    with Server("-m", zoo("llama"), "--local-workers", 2, "-c", 2048, "-a", "tiny") as running:
        yield running

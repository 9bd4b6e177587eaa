import pytest
from steptare import _interception


@pytest.fixture(autouse=True)
def faults():
    """Faults in our hooks never raise, so each test checks that none happened."""
    _interception._reported.clear()
    yield _interception._reported
    assert _interception._reported == set()

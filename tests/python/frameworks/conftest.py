import pytest
from steptare._hooks.faults import _reported


@pytest.fixture(autouse=True)
def faults():
    """Faults in our hooks never raise, so each test checks that none happened."""
    _reported.clear()
    yield _reported
    assert _reported == set()

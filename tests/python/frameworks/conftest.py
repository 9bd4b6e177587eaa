import pytest
from steptare._hooks import interception


@pytest.fixture(autouse=True)
def faults():
    """Faults in our hooks never raise, so each test checks that none happened."""
    interception._reported.clear()
    yield interception._reported
    assert interception._reported == set()

import pytest

from tests.support.importing import Destination


@pytest.fixture
def destination():
    return Destination()

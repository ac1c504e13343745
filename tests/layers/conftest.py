import pytest
from support.layers import KINDS


@pytest.fixture(params=KINDS)
def make(request):
    """Makes each kind of layer, with and without keys."""
    return KINDS[request.param]

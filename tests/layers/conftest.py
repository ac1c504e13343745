import keras
import pytest
from support.layers import KINDS


@pytest.fixture(params=KINDS)
def make(request):
    """Makes each kind of layer, with and without keys."""
    return KINDS[request.param]


@pytest.fixture
def set_dtype_policy():
    """Sets Keras's global policy for one test."""
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")

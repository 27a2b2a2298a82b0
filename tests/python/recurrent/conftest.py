import pytest


@pytest.fixture(params=["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Every test here that runs a kernel does so in the emulator, and again on a GPU."""
    return request.param

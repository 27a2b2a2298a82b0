"""Set-up that all Python tests share."""

import os
import tempfile

import pytest

from opgraft import _core

pytest.register_assert_rewrite("tests.support")


def pytest_configure(config: pytest.Config) -> None:
    """Keeps tests out of the user's cache. Parallel workers and child processes inherit the folder."""
    if not os.environ.get("OPGRAFT_CACHE"):
        folder = tempfile.TemporaryDirectory(prefix="opgraft-cache-")
        os.environ["OPGRAFT_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not _core.gpus():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(params=["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """A test that takes it runs its kernels in the emulator, and again on a GPU."""
    return request.param

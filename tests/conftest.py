"""Set-up that all Python tests share."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from opgraft import _core

# Tests in any folder may import the helper modules of tests/python.
sys.path.insert(0, str(Path(__file__).parent / "python"))


def pytest_configure(config: pytest.Config) -> None:
    """Keeps tests out of the user's cache. Parallel workers and child processes inherit the folder."""
    if not os.environ.get("OPGRAFT_CACHE"):
        folder = tempfile.TemporaryDirectory(prefix="opgraft-cache-")
        os.environ["OPGRAFT_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not _core.gpus():
        pytest.skip("needs an NVIDIA GPU")

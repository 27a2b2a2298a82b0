"""Finds the public models that tests use."""

import os
from functools import cache
from pathlib import Path

import pytest


@cache
def download(variable, repository, file):
    """The environment variable may name a local copy. Skips the test if the model cannot be had."""
    if local := os.environ.get(variable):
        return Path(local)
    hub = pytest.importorskip("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(repository, file))
    except Exception as error:  # the hub passes on those of its HTTP client
        pytest.skip(f"{repository} cannot be downloaded: {error}")

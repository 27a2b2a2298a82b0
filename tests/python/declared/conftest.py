import pytest

from opgraft import _toolchain


@pytest.fixture
def one_architecture(monkeypatch):
    """For examples that name none. Without a GPU they would compile for three."""
    monkeypatch.setattr(_toolchain, "_PORTABLE_ARCHITECTURES", [90])

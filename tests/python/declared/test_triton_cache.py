"""Triton's cache outlives an edit, and its own key leaves out some of what a kernel reads."""

import linecache
import sys

import pytest

import opgraft
from opgraft._kernels.loading import load_kernels
from tests.support.triton_samples import model_of

HELPERS = """import triton, triton.language as tl
FACTOR = tl.constexpr(2)
def plain():
    return 3
@triton.jit
def scaled(x):
    return x * 5
"""
KERNELS = """import triton, triton.language as tl, opgraft
import cached_helpers as helpers
@triton.jit
def scale(x, y, FUNCTION: tl.constexpr = helpers.scaled):
    tl.store(y, {value})
opgraft.Kernel("Scale", inputs=dict(x="T[n]"), outputs=dict(y="T[n]"), launches=opgraft.Launch(scale, "x, y", grid=1))
"""


@pytest.mark.parametrize(
    ("value", "edit"),
    [
        ("tl.load(x) * helpers.FACTOR", ("constexpr(2)", "constexpr(7)")),
        ("tl.load(x) * helpers.plain()", ("return 3", "return 7")),
        ("tl.load(x) * helpers.plain() + 1", (" + 1", " + 7")),
        ("FUNCTION(tl.load(x))", ("x * 5", "x * 7")),
    ],
)
def test_a_build_after_an_edit_has_the_new_code(tmp_path, monkeypatch, value, edit):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def build(cache, old="", new=""):
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / cache))
        (tmp_path / "cached_helpers.py").write_text(HELPERS.replace(old, new))
        (tmp_path / "kernels.py").write_text(KERNELS.format(value=value).replace(old, new))
        linecache.clearcache()
        (kernel,) = load_kernels(tmp_path / "kernels.py")
        del sys.modules["cached_helpers"]
        (graft,) = opgraft.build(model_of(kernel, [1]), kernels=kernel, arch=90).graph.node
        return next(attribute for attribute in graft.attribute if attribute.name == "program")

    before = build("used")
    assert before != build("used", *edit) == build("empty", *edit)

"""A library that is merely opened registers itself. The registry here is TensorRT-RTX's, under TensorRT 11's name."""

import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import opgraft
from tests.support.plugin_driver import BINARIES

RTX_VERSIONS = [each.version.split(".") for each in importlib.metadata.distributions(name="tensorrt-rtx-cu13")]
pytestmark = pytest.mark.skipif(
    not any((int(major), int(minor)) >= (1, 7) for major, minor, *_ in RTX_VERSIONS),
    reason="needs tensorrt-rtx-cu13 1.7 or newer",
)

START = f"""
import _ctypes, ctypes, sys
import tensorrt_rtx

ours, copy, operators = sys.argv[1:]
registry = tensorrt_rtx.get_plugin_registry()

def be_tensorrt():
    ctypes.CDLL({str(BINARIES / "libnvinfer.so.11")!r})

def grafts(registry=registry):
    return sum(registry.get_creator(f"Graft{{index}}", "1", "dev.opgraft") is not None for index in range(256))
"""

SCRIPTS = {
    "opened": "be_tensorrt(); _ctypes.dlclose(ctypes.CDLL(ours)._handle); assert grafts() == 256",
    "loaded, and then unloaded": """
be_tensorrt()
handle = registry.load_library(ours)
assert handle is not None and grafts() == 256
registry.deregister_library(handle)
assert grafts() == 0
assert registry.load_library(ours) is not None and grafts() == 256
""",
    "opened, and then loaded": """
be_tensorrt()
ctypes.CDLL(ours)
assert registry.load_library(ours) is not None and grafts() == 256
""",
    "two copies, as when an engine embeds one": """
be_tensorrt()
ctypes.CDLL(ours)
runtime = tensorrt_rtx.Runtime(tensorrt_rtx.Logger())
assert runtime.get_plugin_registry().load_library(copy) is not None
assert grafts() == grafts(runtime.get_plugin_registry()) == 256
""",
    "an SDK library": """
be_tensorrt()
ctypes.CDLL(operators)
fields = registry.get_creator("Keep", "1", "").field_names
assert [field.name for field in fields] == ["threshold", "side", "shift", "more_shifts"]
""",
}


def run(script, ours, copy="", **environment):
    """Returns what it wrote to stderr."""
    command = [sys.executable, "-c", START + script, ours, copy, BINARIES / "libtensorrt_operators.so"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | environment)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    return done.stderr


@pytest.mark.parametrize("name", SCRIPTS)
def test_registration(tmp_path, name):
    library = opgraft.library_path("tensorrt")
    assert run(SCRIPTS[name], library, shutil.copy(library, tmp_path)) == ""


def test_opened_before_tensorrt_it_loads_the_wheels(tmp_path):
    """As Polygraphy's --plugins opens it."""
    for folder in ("opgraft/lib", "tensorrt_libs"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(BINARIES / "libnvinfer.so.11", tmp_path / "tensorrt_libs")
    library = shutil.copy(opgraft.library_path("tensorrt"), tmp_path / "opgraft/lib")
    assert run("ctypes.CDLL(ours); assert grafts() == 256", library) == ""


def test_preloaded_it_loads_tensorrt_from_the_library_path():
    library = opgraft.library_path("tensorrt")
    rtx = Path(importlib.util.find_spec("tensorrt_rtx_libs").origin).parent
    preload = f"{os.environ.get('LD_PRELOAD', '')} {library}"  # a sanitizer's runtime must stay first
    assert run("assert grafts() == 256", library, LD_PRELOAD=preload, LD_LIBRARY_PATH=f"{BINARIES}:{rtx}") == ""


@pytest.mark.skipif(importlib.util.find_spec("tensorrt") is not None, reason="it would find this TensorRT")
def test_with_no_tensorrt_it_says_so_and_stays_out_of_rtx_whose_parser_would_abort():
    assert "no graft ran as a plugin" in run(
        "ctypes.CDLL(ours); assert grafts() == 0", opgraft.library_path("tensorrt")
    )

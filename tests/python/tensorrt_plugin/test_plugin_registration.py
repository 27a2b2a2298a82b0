"""A library that is merely opened registers itself. The registry here is TensorRT-RTX's, under TensorRT 11's name."""

import importlib.metadata
import shutil
import subprocess
import sys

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
    "never in RTX, whose parser would abort": "ctypes.CDLL(ours); assert grafts() == 0",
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


@pytest.mark.parametrize("name", SCRIPTS)
def test_registration(tmp_path, name):
    library = opgraft.library_path("tensorrt")
    arguments = [library, shutil.copy(library, tmp_path), BINARIES / "libtensorrt_operators.so"]
    done = subprocess.run(
        [sys.executable, "-c", START + SCRIPTS[name], *arguments], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")

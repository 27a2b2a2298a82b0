"""The same libraries and Python in the oldest packages that pyproject.toml admits, and in hosts that are older."""

import os
import re
import subprocess
import sys
import tomllib

import pytest

import opgraft
from tests.install.packages import installed
from tests.support.paths import BUILD, ROOT

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 12), reason="the oldest packages are for Python 3.11")

IN_THE_OLDEST = """
import sys, onnxruntime, pytest
assert onnxruntime.__version__ == "1.18.0", onnxruntime.__version__
sys.exit(pytest.main(sys.argv[1:]))
"""

IN_AN_OLDER = """
import sys, onnxruntime, opgraft
from tests.install.samples import generated

def complain(call, argument):
    try:
        call(argument)
    except Exception as error:
        print(error)

for library in sys.argv[1:]:
    complain(onnxruntime.SessionOptions().register_custom_ops_library, library)
complain(opgraft.session, generated().build(arch=[]))
"""


def oldest_packages():
    """ONNX Runtime's small package stands for both. NVRTC has tests of its own."""
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    bounds = (dependency.partition(";")[0] for dependency in dependencies)
    return installed(*(bound.replace(">=", "==") for bound in bounds if not re.match("nvidia|.*-gpu", bound)))


def python(script, *arguments, packages):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, packages))}
    command = [sys.executable, "-c", script, *arguments]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "tests",
    [
        ["tests/install/test_emulated_host.py"],
        ["tests/python/test_sdk.py", "-k", "not example and not manual"],
        ["tests/python/test_cli.py", "tests/python/test_check.py"],
    ],
    ids=["grafts", "sdk", "commands"],
)
def test_the_oldest_packages(tests):
    python(IN_THE_OLDEST, "-p", "no:cacheprovider", *tests, packages=[oldest_packages()])


@pytest.mark.parametrize("version", ["1.17.3", "1.15.0"])
def test_an_older_host_is_told_the_minimum(version):
    libraries = opgraft.library_path(), BUILD / "tests" / "cpp" / "sdk" / "libtest_operators.so"
    output = python(
        IN_AN_OLDER, *libraries, packages=[installed(f"onnxruntime=={version}", "numpy<2"), oldest_packages()]
    )
    assert output.count(f"opgraft needs ONNX Runtime 1.18 or newer, but this is {version}. Upgrade") == 3, output

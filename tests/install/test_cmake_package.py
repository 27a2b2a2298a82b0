"""`cmake --install` with no Python, and a project that uses what it installs."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import onnx

from tests.support.custom_op import custom_op_model
from tests.support.hosts import run_from_cpp
from tests.support.paths import BUILD, ROOT
from tests.support.sdk import EXAMPLES, cmake

NO_PYTHON = ["-DOPGRAFT_PYTHON=OFF", "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON"]


def install(prefix):
    """With the settings of `make build`, in a folder beside its own, so that ccache has every object."""
    names = "CMAKE_CXX_COMPILER|CMAKE_CXX_FLAGS_RELEASE|CMAKE_MAKE_PROGRAM|OPGRAFT_DEPENDENCIES"
    settings = re.findall(rf"^(?:{names}):.*", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
    folder = BUILD.with_name("no-python")
    cmake("-S", ROOT, "-B", folder, "-G", "Ninja", *NO_PYTHON, *(f"-D{setting}" for setting in settings))
    cmake("--build", folder)
    cmake("--install", folder, "--prefix", prefix)


def test_a_project_outside_the_checkout(tmp_path):
    install(tmp_path / "old")
    prefix = (tmp_path / "old").rename(tmp_path / "moved prefix")
    assert not [path for path in prefix.rglob("*.cmake") if str(ROOT) in path.read_text()]

    source, build = tmp_path / "consumer", tmp_path / "build"
    shutil.copytree(Path(__file__).with_name("consumer"), source)
    shutil.copytree(EXAMPLES / "custom_op", source / "custom_op")
    cmake("-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CUDA_COMPILER=NOTFOUND", *NO_PYTHON)
    cmake("--build", build)
    assert subprocess.check_output([build / "consumer"], text=True) == "0 launches\n"

    for_onnxruntime, for_tensorrt = map(Path, (build / "libraries.txt").read_text().splitlines())
    assert for_onnxruntime.parent == for_tensorrt.parent == prefix / "lib"
    assert ctypes.CDLL(str(for_onnxruntime)).RegisterCustomOps and ctypes.CDLL(str(for_tensorrt)).getCreators

    onnx.save(custom_op_model(), tmp_path / "model.onnx")
    result = run_from_cpp(build / "custom_op" / "libcustom_op.so", tmp_path / "model.onnx", CUDA_VISIBLE_DEVICES="")
    assert result.stdout.startswith("output = 0 2 3 5 6 ")

import shutil
import subprocess
from pathlib import Path

import pytest
from gallery import FOLDER

import opgraft
from opgraft import _core


@pytest.fixture
def arch(device):
    return [] if device == "emulator" else None


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """The gallery's SDK operators, with their CUDA sides only where those can run."""
    package = Path(opgraft.cmake_dir()).parents[2]
    output = tmp_path_factory.mktemp("gallery") / "libgallery.so"
    if not _core.gpus():
        command = ["g++", "-fPIC"]
    elif shutil.which("nvcc"):
        command = ["nvcc", "-x", "cu", "-arch=native", "-Xcompiler", "-fPIC"]
    else:
        pytest.skip("needs nvcc")
    archives = ["--whole-archive", package / "lib/libopgraft_entry.a", "--no-whole-archive"]
    linking = [*archives, package / "lib/libopgraft_core.a", f"--version-script={opgraft.cmake_dir()}/exports.map"]
    command += ["-std=c++20", "-shared", f"-I{package / 'include'}", FOLDER / "operators.cpp", "-o", output]
    subprocess.run([*command, *(word for each in linking for word in ("-Xlinker", each))], check=True)
    return output

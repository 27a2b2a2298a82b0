"""What a stranger does first, done with an installed opgraft. try-install runs a copy, outside the checkout."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import files
from pathlib import Path

import onnx
from samples import SAMPLES

import opgraft
from opgraft._toolchain import find_nvrtc, header_folders

ENVIRONMENT = Path(sys.prefix).resolve()
COMMAND = ENVIRONMENT / "bin" / "opgraft"
CUDA_FILE = re.compile(r"cuda|nvrtc|nvjitlink|cublas|cudnn", re.IGNORECASE)
DRIVER = re.compile(r"/libcuda(debugger)?\.so")


def command(*arguments, status=0, **environment):
    result = subprocess.run([COMMAND, *arguments], env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr if status else result.stdout


def use_the_command_line():
    assert command("demo").splitlines()[-1].startswith("PASSED")
    found = {finding["name"] for finding in json.loads(command("doctor", "--json"))["findings"] if finding["ok"]}
    assert found >= {"NVRTC", "C++ compiler", "Library", "ONNX Runtime", "Plugin library", "C++ SDK"}, found

    sample = SAMPLES["generated"]()
    onnx.save(sample.model, "model.onnx")
    command("build", "model.onnx", "-o", "fast.onnx", "-t", "Gather", "Softmax")
    verify = ("verify", "fast.onnx", "--device", "emulator")
    assert command(*verify).splitlines()[-1].startswith("PASSED")
    assert "Install g++" in command(*verify, status=2, PATH=str(COMMAND.parent))
    sample.check(opgraft.session("fast.onnx").run(None, sample.feeds))


def use_python():
    for name in ("declared", "recurrent"):
        sample = SAMPLES[name]()
        grafted = sample.build(arch="sm_90")
        assert [node.domain for node in grafted.graph.node] == ["dev.opgraft"]
        sample.check(opgraft.run(grafted, sample.feeds, "emulator").values())
        report = opgraft.verify(grafted, device="emulator", kernels=sample.options.get("kernels"))
        assert report.passed, report


def prove_that_all_came_from_the_environment():
    """The driver is not part of a toolkit, and a machine with a GPU has one."""
    mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    libraries = sorted(path for path in mapped if CUDA_FILE.search(path) and not DRIVER.search(path))
    headers = header_folders(find_nvrtc())
    assert any("libnvrtc.so" in path for path in libraries) and headers
    for path in [opgraft.__file__, *libraries, *headers]:
        print("used", path)
        assert Path(path).resolve().is_relative_to(ENVIRONMENT), f"{path} is outside {ENVIRONMENT}"


assert {"LICENSE", "THIRD-PARTY-LICENSES"} <= {file.name for file in files("opgraft")}
use_the_command_line()
use_python()
prove_that_all_came_from_the_environment()
print("PASSED: the installed opgraft does its main job")

"""The DLLs that `set-up` has built, under Wine, in Microsoft's builds of ONNX Runtime. Run by `make test-windows`."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import opgraft
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from tests.support.custom_op import custom_op_model
from tests.support.hosts import softmax, softmax_model
from tests.support.paths import ROOT
from tests.support.sdk import rounded

BUILT = ROOT / "build" / "windows"
GRAFTS = BUILT / "installed" / "bin" / "opgraft_onnxruntime.dll"
CUSTOM_OP = BUILT / "custom_op" / "custom_op.dll"
TEST_BINARIES = BUILT / "opgraft" / "tests" / "windows"
MOCK_DRIVER = TEST_BINARIES / "nvcuda.dll"
STORED = ROOT / "tests" / "python" / "released"
WINE = {"WINEPREFIX": str(BUILT / "wine"), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}

# The wheel of 1.18 has ONNX Runtime only inside its Python module. From 1.19 there is an onnxruntime.dll too.
in_python_hosts = pytest.mark.parametrize("host", ["1.18", "newest"])
in_dll_hosts = pytest.mark.parametrize("host", ["1.19", "newest"])


@pytest.fixture(scope="module", autouse=True)
def wine_server():
    """Started by a test's own command, Wine's services would hold that command's output open."""
    environment = os.environ | WINE
    for command in ["wineserver", "--persistent"], ["wineboot"]:
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    yield
    subprocess.run(["wineserver", "--kill"], env=environment, check=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder. No code page holds all of its name."""
    path = tmp_path / "modèle 模型 μ"
    path.mkdir()
    monkeypatch.chdir(path)
    return path


def windows_path(path):
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


def wine(program, *arguments, **environment):
    command = ["wine", program, *(windows_path(each) if isinstance(each, Path) else each for each in arguments)]
    result = subprocess.run(
        command, env=os.environ | WINE | environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=300
    )
    output = result.stdout.decode(errors="replace")
    assert result.returncode == 0, output + result.stderr.decode(errors="replace")
    return output


def copied(file, folder):
    return Path(shutil.copy(file, folder))


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def host_dll(host):
    return BUILT / f"onnxruntime-{host}" / "onnxruntime" / "capi" / "onnxruntime.dll"


def from_cpp(host, library, model):
    """The numbers that the C++ example prints, and its line on what computed them."""
    example = BUILT / "opgraft" / "examples" / "cpp" / "run_grafted.exe"
    values, verdict = wine(example, host_dll(host), library, model).splitlines()
    return np.array(values.split()[2:], float), verdict


def from_python(host, library, model, feeds, **environment):
    """What in_python.py reports, with the first output of each of its calls."""
    np.savez("inputs.npz", **feeds)
    packages = ";".join(windows_path(BUILT / name) for name in ["numpy", f"onnxruntime-{host}"])
    arguments = [Path(__file__).with_name("in_python.py"), library, model, "inputs.npz", "outputs.npz"]
    report = json.loads(wine(BUILT / "python" / "python.exe", *arguments, PYTHONPATH=packages, **environment))
    assert host == "newest" or report["version"].startswith(host)
    return report if "error" in report else report | {"outputs": np.concatenate(list(np.load("outputs.npz").values()))}


@pytest.mark.parametrize(
    ("library", "own"),
    [
        (GRAFTS, {"opgraft_set_session_tag", "opgraft_take_error_kind", "opgraft_replay_count"}),
        (CUSTOM_OP, {"opgraft_operators"}),
    ],
    ids=["grafts", "sdk"],
)
def test_a_dll_exports_only_entry_points_and_needs_only_windows(library, own):
    headers = subprocess.check_output(["x86_64-w64-mingw32-objdump", "--private-headers", library], text=True)
    names = headers.split("[Ordinal/Name Pointer] Table\n")[1].split("\n\n")[0]
    exported = {line.split()[-1] for line in names.splitlines()}
    assert exported == {"RegisterCustomOps", "opgraft_launch_count", "opgraft_take_fault", *own}
    assert set(re.findall(r"DLL Name: (\S+)", headers)) == {"KERNEL32.dll", "msvcrt.dll"}


def test_nothing_is_offered_to_tensorrt():
    assert [path.name for path in (BUILT / "installed").rglob("*.dll")] == [GRAFTS.name]


@in_dll_hosts
def test_the_sdk_example_from_cpp(host, folder):
    values, verdict = from_cpp(host, copied(CUSTOM_OP, folder), saved(custom_op_model(), folder))
    assert values.tolist() == rounded(np.arange(15) * 1.5).tolist()
    assert verdict == "Kernels that opgraft launched: 2"


@in_python_hosts
def test_the_sdk_example_from_python(host, folder):
    x, y = np.random.default_rng(0).integers(-40, 40, (2, 101, 103)).astype(np.float32) / 4
    expected = rounded(x + y)
    x[0, :3], expected[0, :3] = [np.nan, np.inf, -1e20], [0, 2**31 - 1, -(2**31)]
    library, model = copied(CUSTOM_OP, folder), saved(custom_op_model("N, M"), folder)
    report = from_python(host, library, model, {"input_1": x, "input_2": y})
    np.testing.assert_array_equal(report["outputs"], np.broadcast_to(expected, (24, 101, 103)), strict=True)
    assert (report["launches"], report["is_loaded"]) == ([16, 32, 48], True)


@in_python_hosts
def test_what_an_operator_throws_is_an_error_from_the_host(host, folder):
    feeds = {"input_1": np.zeros((2, 3), np.float32), "input_2": np.zeros((3, 3), np.float32)}
    report = from_python(host, CUSTOM_OP, saved(custom_op_model("?, ?"), folder), feeds)
    assert "node 'middle': its inputs must have the same shape" in report["error"]


@in_dll_hosts
def test_without_a_driver_a_graft_runs_its_function_from_cpp(host, folder):
    grafted = opgraft.build(softmax_model(), op_types="Softmax", arch="sm_90")
    values, verdict = from_cpp(host, copied(GRAFTS, folder), saved(grafted, folder))
    np.testing.assert_allclose(values.reshape(2, 4), softmax(np.arange(8).reshape(2, 4)), rtol=1e-4)
    assert "the model's own function ran" in verdict


TABLE, IDS = np.random.default_rng(0).standard_normal((7, 4), np.float32), np.array([6, 0, -2])


def stored_graft(host, **environment):
    return from_python(
        host, GRAFTS, STORED / "format_1" / "generated.onnx", {"table": TABLE, "ids": IDS}, **environment
    )


@in_python_hosts
def test_a_driver_outside_system32_is_no_driver_and_the_function_runs(host, folder):
    copied(MOCK_DRIVER, folder)
    report = stored_graft(host, WINEPATH=windows_path(folder))
    np.testing.assert_allclose(report["outputs"], np.broadcast_to(softmax(TABLE[IDS]), (24, 3, 4)), rtol=1e-5)
    assert (report["launches"], report["is_loaded"]) == ([0, 0, 0], False)


@in_python_hosts
def test_the_driver_in_system32_is_found(host, folder, request):
    request.addfinalizer(copied(MOCK_DRIVER, BUILT / "wine" / "drive_c" / "windows" / "system32").unlink)
    report = stored_graft(host)
    assert (report["launches"], report["is_loaded"]) == ([8, 16, 24], True)


@pytest.fixture
def program(folder):
    """The C++ tests, in the current folder with all that they need."""
    for file in [GRAFTS, host_dll("newest"), *TEST_BINARIES.glob("*.dll")]:
        copied(file, folder)
    for index, path in enumerate(STORED.glob("format_*/*.onnx")):
        (graft,) = find_grafts(load(path))
        (folder / f"{index}.payload").write_bytes(graft.payload)
        (folder / f"{index}.json").write_text(graft.program.describe())
    return copied(TEST_BINARIES / "windows_test.exe", folder)


def test_only_listed_payloads_are_read(program, folder):
    hashes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.glob("*.payload")]

    def read_all_allowing(listed):
        (folder / "allowed.txt").write_text("\r\n".join(listed))
        allowed = windows_path(folder / "allowed.txt")
        return wine(program, "--gtest_filter=StoredPayloads.*", OPGRAFT_ALLOWED_PAYLOADS=allowed)

    assert "[  PASSED  ] 1 test" in read_all_allowing(hashes)
    with pytest.raises(AssertionError, match="not in OPGRAFT_ALLOWED_PAYLOADS"):
        read_all_allowing(hashes[1:])


def test_the_cpp_tests(program, folder):
    """Each has a process of its own, as under CTest."""
    suites = re.findall(r"^(\w+\.)((?:\s+\w+\r)+)", wine(program, "--gtest_list_tests"), re.MULTILINE)
    names = [suite + test for suite, tests in suites for test in tests.split()]
    assert "OnnxRuntime.RunsOnTheHostsStreamInOldAndNewHosts" in names
    skipped = [name for name in names if f"OK ] {name}" not in wine(program, f"--gtest_filter={name}")]
    if skipped:
        pytest.skip(f"the rest passed, but these could not run: {skipped}")

"""NVRTC 12 from NVIDIA's wheels, and which NVRTC, architectures and cache a machine gets. Other tests use NVRTC 13."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import opgraft
from opgraft import _core, _toolchain
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from opgraft.cli import main
from opgraft.cli.doctor import diagnose
from tests.install.packages import installed
from tests.install.samples import SAMPLES, parse
from tests.python.recurrent import recurrent_layers
from tests.python.sparse_attention import attention_layers
from tests.python.sparse_conv import sparse_cases

# In float16 and wide enough for their Hopper plans.
BUILTINS = {
    "LSTM": recurrent_layers.Layer("LSTM", "float16", hidden=64, width=32),
    "SparseAttention": attention_layers.Layer(block=64),
    "SparseConv": sparse_cases.Layer("submanifold", channels=(64, 64), dtype=np.float16),
}


def wheels(minor):
    """As the extra cuda12 installs them, also beside a package that pins an older NVRTC."""
    pinned = (f"nvidia-cuda-{name}-cu12==12.{minor}.*" for name in ("nvrtc", "runtime", "nvcc"))
    return installed(*pinned, "nvidia-cuda-cccl-cu12")


@pytest.fixture(params=[1, 9], ids="12.{}".format)
def minor(request, monkeypatch):
    monkeypatch.setenv("OPGRAFT_NVRTC", str(wheels(request.param) / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"))
    return request.param


def images_of(grafted):
    (graft,) = find_grafts(load(grafted))
    images = (image for module in graft.description["modules"] for image in module["images"])
    return {(image["kind"], image["architecture"], image["min_driver"]) for image in images}


def images_for(architectures, minor):
    return {image for each in architectures for image in [("cubin", each, 12000), ("ptx", each, 12000 + 10 * minor)]}


def pretend(monkeypatch, driver, *architectures):
    gpus = [SimpleNamespace(name="GPU", architecture=each, memory=0) for each in architectures]
    monkeypatch.setattr(_core, "gpus", lambda: gpus)
    monkeypatch.setattr(_core, "driver_version", lambda: driver)


@pytest.mark.parametrize("name", ["generated", "declared"])
def test_the_default_architectures(name, minor, monkeypatch):
    pretend(monkeypatch, None)
    assert images_of(SAMPLES[name]().build()) == images_for([75, 80, 90], minor)


@pytest.mark.parametrize(
    ("arch", "line"),
    [
        (None, "sm_75, sm_80, sm_86, sm_89, sm_90 as cubins; sm_100, sm_120 through PTX, with a driver for CUDA {}"),
        (89, "sm_89 as cubins; sm_90, sm_100, sm_120 through PTX, with a driver for CUDA {}"),
        (87, "sm_87 as cubins; sm_89, sm_90, sm_100, sm_120 through PTX, with a driver for CUDA {}"),
    ],
)
def test_build_says_which_gpus_it_serves(arch, line, tmp_path, monkeypatch, capfd):
    pretend(monkeypatch, None)
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[n] x) => (float[n] y) { y = Neg(x) }"), "model.onnx")
    assert main(["build", "model.onnx", "-o", "fast.onnx", "-t", "Neg", *([f"--arch={arch}"] if arch else [])]) == 0
    version = "{}.{}".format(*_toolchain.find_nvrtc().version)
    assert f"It runs on {line.format(version)} or later." in capfd.readouterr().out.splitlines()


def test_code_for_one_architecture_serves_no_other():
    cubin = {"kind": "cubin", "architecture": 90, "specific": True, "min_driver": 13000}
    ptx = {"kind": "ptx", "architecture": 80, "specific": False, "min_driver": 12080}
    assert _toolchain.served_gpus({"modules": [{"images": [each]}], "plans": []} for each in (cubin, ptx)) == (
        "sm_90 through PTX, with a driver for CUDA 12.8 or later"
    )


def test_a_gpu_with_too_little_shared_memory_is_not_served():
    cubin = {"kind": "cubin", "architecture": 80, "specific": False, "min_driver": 13000}
    program = {"modules": [{"images": [cubin]}], "plans": [{"steps": [{"module": 0, "shared_bytes": 120 << 10}]}]}
    assert _toolchain.served_gpus([program]) == "sm_80 as cubins"
    program["plans"][0]["steps"][0]["shared_bytes"] = 99 << 10
    assert _toolchain.served_gpus([program]) == "sm_80, sm_86, sm_89 as cubins"


def test_the_cache_keeps_to_the_limit_that_is_set(tmp_path, monkeypatch):
    cache = _core.Cache(tmp_path)
    for number in range(5):
        cache.store(str(number), bytes(300_000))
    monkeypatch.setenv("OPGRAFT_CACHE", str(tmp_path))
    monkeypatch.setenv("OPGRAFT_CACHE_MB", "1")
    opgraft.build(parse("(float[n] x) => (float[n] y) { y = Neg(x) }"), op_types="Neg", arch=90)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1_000_000
    assert [cache.find(str(number)) is not None for number in range(5)] == [False, False, False, True, True]

    for wrong in ("1G", "-1", "99999999999"):
        monkeypatch.setenv("OPGRAFT_CACHE_MB", wrong)
        with pytest.raises(opgraft.Error, match="OPGRAFT_CACHE_MB must be a whole number"):
            SAMPLES["generated"]().build(arch=90)


@pytest.mark.parametrize("op_type", BUILTINS)
def test_builtins(op_type, minor):
    model = BUILTINS[op_type].model
    grafted = opgraft.build(model() if callable(model) else model, op_types=op_type, arch=90)
    assert images_of(grafted) == images_for([90], minor)


def test_the_newest_instructions_of_generated_kernels(minor):
    """Rows that a cluster shares, and vector atomics."""
    graph = """(float[n, 100000] x, float[rows, 64] table, int64[m, 1] ids, float[m, 64] terms)
        => (float[n, 100000] y, float[rows, 64] sums) {
        y = Softmax(x)
        sums = ScatterND<reduction = "add">(table, ids, terms)
    }"""
    grafts = find_grafts(load(opgraft.build(parse(graph), op_types=["Softmax", "ScatterND"], arch=90)))
    modules = [module for graft in grafts for module in graft.description["modules"]]
    assert len(grafts) == 2 and all(module["images"] for module in modules)


def test_a_toolkit_lends_headers_only_to_its_own_major_version(minor, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    (tmp_path / "include").mkdir()
    for version, lends in [(12040, True), (13000, False)]:
        (tmp_path / "include" / "cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")
        assert (tmp_path / "include" in _toolchain.header_folders(_toolchain.find_nvrtc())) == lends


def test_the_driver_chooses_between_the_wheels(tmp_path, monkeypatch):
    (tmp_path / "nvidia").mkdir()
    (tmp_path / "nvidia" / "cuda_nvrtc").symlink_to(wheels(9) / "nvidia" / "cuda_nvrtc")
    monkeypatch.syspath_prepend(tmp_path)
    for driver, major in [(12040, 12), (12090, 12), (13990, 13), (None, 13)]:
        pretend(monkeypatch, driver, 90)
        assert _toolchain.find_nvrtc([90]).version[0] == major


def test_a_gpu_that_the_drivers_nvrtc_does_not_know_gets_the_newest_that_it_does(monkeypatch):
    nvrtcs = [_toolchain.Nvrtc("13", (13, 0), [80, 90, 120]), _toolchain.Nvrtc("12", (12, 4), [80, 90])]
    monkeypatch.setattr(_toolchain, "_installed_nvrtcs", lambda: iter(nvrtcs))
    for driver, gpus, chosen in [(12080, [80, 120], [80, 90]), (13000, [80, 120], [80, 120]), (13000, [121], [120])]:
        pretend(monkeypatch, driver, *gpus)
        assert _toolchain.choose_architectures(None) == chosen


def test_a_driver_for_cuda_12_is_told_of_the_extra(monkeypatch):
    pretend(monkeypatch, None)
    monkeypatch.setenv("OPGRAFT_NVRTC", _toolchain.find_nvrtc().library)
    pretend(monkeypatch, 12040, 90)
    with pytest.warns(UserWarning, match=r"for CUDA 12, .* NVRTC 13 .*opgraft\[cuda12\]"):
        SAMPLES["generated"]().build()
    (finding,) = (finding for finding in diagnose().findings if finding.name == "NVRTC")
    assert not finding.ok and "opgraft[cuda12]" in finding.detail


def test_an_older_nvrtc_is_refused(monkeypatch):
    (library,) = installed("nvidia-cuda-nvrtc-cu12==12.0.*").glob("nvidia/cuda_nvrtc/lib/libnvrtc.so.*")
    monkeypatch.setenv("OPGRAFT_NVRTC", str(library))
    with pytest.raises(opgraft.Error, match=r"is NVRTC 12\.0, but opgraft needs 12\.1 or later"):
        SAMPLES["generated"]().build()


def test_a_cache_folder_that_is_not_utf8_is_refused(monkeypatch):
    monkeypatch.setenv("OPGRAFT_CACHE", "caf\udce9")
    with pytest.raises(opgraft.Error, match=r"caf.xe9' is not UTF-8"):
        SAMPLES["generated"]().build(arch=90)

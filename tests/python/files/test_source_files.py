"""Declarations and their sources, as editors and checkouts on other systems leave them."""

import codecs

import pytest

import opgraft
from opgraft._kernels.loading import load_kernels
from tests.support.declared_kernels import X, build, emulate, scale
from tests.support.paths import ROOT
from tests.support.small_models import graft_nodes, program_of

FILES = {
    "kernels.py": """import opgraft
launch = opgraft.Launch("scale", "x, y, n", grid="cdiv(n, 64)", block=64)
opgraft.Kernel("my::Scale", inputs={"x": "float32[*n]"}, outputs={"y": "float32[*n]"}, attributes={"factor": 1.0},
               source=SOURCE, launches=launch)
""",
    "scale.cu": """#include "größe 大/twice.cuh"
__global__ void scale(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = TWICE(x[i]);  // µ
}
""",
    "größe 大/twice.cuh": "#pragma once\n#define TWICE(x) \\\n  (2 * (x))\n",
}
SOURCES = {"file": '"scale.cu"', "string": f'"""{FILES["scale.cu"]}"""'}


def write(folder, source, encode=str.encode):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(encode(text.replace("SOURCE", source)))
    return folder / "kernels.py"


def as_on_windows(text):
    return codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()


@pytest.mark.parametrize("source", SOURCES)
def test_a_byte_order_mark_and_crlf_give_the_same_model(tmp_path, source):
    plain = build(write(tmp_path / "plain", SOURCES[source]), arch=90)
    assert build(write(tmp_path / "my kernels 核", SOURCES[source], as_on_windows), arch=90) == plain
    assert (emulate(plain, a=X)["b"] == 2 * X).all()


def test_so_does_text_that_the_user_read_from_such_a_file():
    declared = scale()
    programs = [
        program_of(graft_nodes(build(scale(source=source)))[0])
        for source in (declared.source, as_on_windows(declared.source).decode())
    ]
    assert programs[0] == programs[1]


def test_the_name_of_a_source_file_is_no_code(tmp_path):
    path = tmp_path / '"\n#error\r?? {0} %s \x1b \udcff\\'
    path.write_text(scale().source)
    assert (emulate(build(scale(source=path)), a=X)["b"] == 2.5 * X).all()


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_no_source_is_named(tmp_path, name):
    kernels = write(tmp_path, SOURCES["file"])
    for content, message in (
        (FILES[name].encode("utf-16"), "UTF-16"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(opgraft.Error, match=f"{name}.*{message}"):
            build(kernels)


def test_and_so_does_a_triton_kernel(tmp_path):
    samples = pytest.importorskip("tests.support.triton_samples")
    text = (ROOT / "examples" / "triton_kernels" / "kernels.py").read_text()
    built = []
    for name, content in {"plain.py": text.encode(), "my kernels 核.py": as_on_windows(text)}.items():
        (tmp_path / name).write_bytes(content)
        (add,) = (kernel for kernel in load_kernels(tmp_path / name) if kernel.op == samples.EXAMPLES["add"].op)
        built.append(opgraft.build(samples.model_of(add, [64], [64]), kernels=add, arch=90))
    assert built[0] == built[1]

"""Models and processes that the tests of the ONNX Runtime library share, with and without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import opgraft
from tests.support.paths import BUILD


def parse(graph: str, *domains: str) -> onnx.ModelProto:
    imports = "".join(f', "{domain}" : 1' for domain in domains)
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17{imports}]>{graph}')


def softmax_model() -> onnx.ModelProto:
    return parse("g (float[N, 4] x) => (float[N, 4] y) { y = Softmax(x) }")


def softmax(x: np.ndarray) -> np.ndarray:
    exponentials = np.exp(x.astype(np.float64) - x.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def run_from_cpp(library: str | Path, model: Path, **environment: str) -> subprocess.CompletedProcess[str]:
    example = BUILD / "examples" / "cpp" / "run_grafted"
    if not example.is_file():
        pytest.fail(f"{example} is missing. Run `make build`, or set OPGRAFT_BUILD to the build folder.")
    return run_with_c_api([example], library, model, **environment)


def run_with_c_api(
    command: list[str | Path], library: str | Path, model: Path, **environment: str
) -> subprocess.CompletedProcess[str]:
    """The command gets the paths of ONNX Runtime's shared library, of ours and of the model."""
    (host,) = (Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.*")
    wheel_libraries = [str(lib) for entry in sys.path for lib in sorted(Path(entry).glob("nvidia/*/lib"))]
    search_path = os.pathsep.join(filter(None, [*wheel_libraries, os.environ.get("LD_LIBRARY_PATH")]))

    result = subprocess.run(
        [*command, host, library, model],
        env={**os.environ, "LD_LIBRARY_PATH": search_path, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result


def run_cpp_example(folder: Path, **environment: str) -> str:
    """Runs a grafted softmax, checks the result, and returns the line that says what computed it."""
    opgraft.build(softmax_model(), folder / "grafted.onnx", op_types="Softmax")
    result = run_from_cpp(opgraft.library_path(), folder / "grafted.onnx", **environment)
    values, verdict = result.stdout.splitlines()
    printed = np.array(values.removeprefix("y =").split(), dtype=float)
    np.testing.assert_allclose(printed.reshape(2, 4), softmax(np.arange(8).reshape(2, 4)), rtol=1e-4)
    return verdict

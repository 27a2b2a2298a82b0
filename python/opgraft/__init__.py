"""Fast GPU operators for ONNX models: generated from the model's own nodes, and checked against them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._build import build as build
    from ._build.export import export as export
    from ._build.tpat import onnx2plugin as onnx2plugin
    from ._core import BadData as BadData
    from ._core import Error as Error
    from ._hosts.library import cmake_dir as cmake_dir
    from ._hosts.library import library_path as library_path
    from ._hosts.onnxruntime.session import session as session
    from ._kernels.declaration import Fill as Fill
    from ._kernels.declaration import Launch as Launch
    from ._kernels.pytorch.kernel import Kernel as Kernel
    from ._operators.state_space.pytorch import selective_scan as selective_scan
    from ._run import run as run
    from ._verify import Report as Report
    from ._verify import verify as verify

    __version__: str

# Each name is imported at its first use, so that the commands can prepare for Ctrl-C before NumPy and ONNX load.
_HOMES = {
    "BadData": "._core",
    "Error": "._core",
    "Fill": "._kernels.declaration",
    "Kernel": "._kernels.pytorch.kernel",
    "Launch": "._kernels.declaration",
    "Report": "._verify",
    "build": "._build",
    "cmake_dir": "._hosts.library",
    "export": "._build.export",
    "library_path": "._hosts.library",
    "onnx2plugin": "._build.tpat",
    "run": "._run",
    "selective_scan": "._operators.state_space.pytorch",
    "session": "._hosts.onnxruntime.session",
    "verify": "._verify",
}


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]


if not TYPE_CHECKING:  # or a misspelt name would pass
    __all__ = __dir__()

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(_HOMES[name], __name__), name))

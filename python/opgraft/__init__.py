"""Fast GPU operators for ONNX models: generated from the model's own nodes, and checked against them."""

from importlib.metadata import version as _version

from ._build import build
from ._core import Error
from ._kernels.declaration import Fill, Launch
from ._library import cmake_dir, library_path
from ._run import run
from ._session import session
from ._torch.export import export
from ._torch.kernel import Kernel
from ._tpat import onnx2plugin
from ._verify import Report, verify

__version__ = _version("opgraft")

__all__ = [
    "Error",
    "Fill",
    "Kernel",
    "Launch",
    "Report",
    "__version__",
    "build",
    "cmake_dir",
    "export",
    "library_path",
    "onnx2plugin",
    "run",
    "session",
    "verify",
]

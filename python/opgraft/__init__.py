"""Fast GPU operators for ONNX models: generated from the model's own nodes, and checked against them."""

from importlib.metadata import version as _version

from ._build import build
from ._core import Error
from ._kernels.declaration import Fill, Kernel, Launch
from ._library import library_path
from ._run import run
from ._session import session
from ._verify import Report, verify

__version__ = _version("opgraft")

__all__ = ["Error", "Fill", "Kernel", "Launch", "Report", "__version__", "build", "library_path", "run", "session", "verify"]

"""examples/gallery, as a module."""

import runpy
from pathlib import Path

FOLDER = Path(__file__).parents[3] / "examples" / "gallery"
_SHOW = runpy.run_path(str(FOLDER / "show.py"))
KERNELS, model_of, verdict = _SHOW["KERNELS"], _SHOW["model_of"], _SHOW["verdict"]

"""examples/gallery, as a module."""

import runpy

from tests.support.paths import ROOT

FOLDER = ROOT / "examples" / "gallery"
_SHOW = runpy.run_path(str(FOLDER / "show.py"))
KERNELS, model_of, verdict = _SHOW["KERNELS"], _SHOW["model_of"], _SHOW["verdict"]

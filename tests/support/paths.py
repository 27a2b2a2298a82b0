"""Where tests find the checkout's files, and what `make build` made of them."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("OPGRAFT_BUILD", ROOT / "build" / "dev"))

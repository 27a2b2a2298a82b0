from ..command import run_one
from .group import GROUP

raise SystemExit(run_one(GROUP))

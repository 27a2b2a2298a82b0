from .command import run_all

raise SystemExit(run_all())

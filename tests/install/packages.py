"""Other versions of opgraft's dependencies, which pip installs below build/ when a test first asks for them."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.paths import BUILD


def installed(*requirements: str) -> Path:
    """A folder for PYTHONPATH."""
    folder = BUILD / "packages" / hashlib.sha256(repr((sys.version, requirements)).encode()).hexdigest()[:16]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            pip = [sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:", "--target", draft]
            result = subprocess.run([*pip, *requirements], capture_output=True, text=True)
            assert result.returncode == 0, result.stdout + result.stderr
            draft.rename(folder)
    return folder

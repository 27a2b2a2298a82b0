"""Only src/platform knows the operating system, so that a port, or a review of one, has one folder to read."""

import re

from tests.support.paths import ROOT

# The emulator's prelude is text for a kernel's compiler, and no part of our libraries.
EXEMPT = [ROOT / "src" / "platform", ROOT / "src" / "emulator" / "prelude"]
# Standard headers have no extension. These are our dependencies'.
PORTABLE_HEADERS = r"fmt/|nanobind/|nlohmann/|zstd|onnxruntime_c_api\.h|cuda_runtime_api\.h"
TELLTALES = [
    rf"#\s*include\s*<(?!{PORTABLE_HEADERS})[^>]*\.h>",
    r"\b(_WIN32|_WIN64|_MSC_VER|__MINGW\w+|__linux__|__unix__|__APPLE__)\b",
    r"\b(__declspec|gnu::visibility|gnu::weak|__int128\w*)",
    # What the standard headers let through.
    r"\b(getenv|setenv|mkdtemp|mkstemp|sigaction|popen)\(",
]


def test_no_other_source_depends_on_the_system():
    sources = [path for top in ["include", "src"] for path in (ROOT / top).rglob("*.[ch]pp")]
    found = [
        f"{path.relative_to(ROOT)}: {match[0]}"
        for path in sources
        if not any(path.is_relative_to(folder) for folder in EXEMPT)
        for match in re.finditer("|".join(TELLTALES), path.read_text())
    ]
    assert sources
    assert found == []

"""The examples in the manual, which tests run."""

import re

from tests.support.paths import ROOT


def code_blocks(page, language):
    blocks = re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks, f"{page} has no example in {language}"
    return blocks

"""The examples in the manual, which tests run."""

import re

from tests.support.paths import ROOT


def code_blocks(page, language, section=None):
    text = (ROOT / "docs" / page).read_text()
    if section:
        text = text.partition(f"\n## {section}\n")[2].split("\n## ")[0]
    blocks = re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)
    assert blocks, f"{page} has no example in {language}"
    return blocks

"""The C++ folders include each other as the tables of docs/architecture.md say."""

import re

import pytest

from tests.support.paths import ROOT

# A folder's parent, its name, and the siblings that it depends on.
ROWS = re.findall(r"^\| `([\w/]+)/(\w+)` \|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
# By what an include has before a folder's name.
LEVELS = {"": ("include", "src"), "compiler/": ("src/compiler",)}


def included_by(folder, prefix):
    """For each folder that it includes from, one of the files that do."""
    return {
        name: str(file.relative_to(ROOT))
        for file in folder.rglob("*.?pp")
        for name in re.findall(rf'^#include "{prefix}(\w+)/', file.read_text(), re.MULTILINE)
    }


@pytest.mark.parametrize("prefix", LEVELS)
def test_includes_follow_the_table(prefix):
    folders = {each.name: each for parent in LEVELS[prefix] for each in (ROOT / parent).iterdir() if each.is_dir()}
    table = {name: re.findall(r"`(\w+)`", needs) for parent, name, needs in ROWS if parent in LEVELS[prefix]}
    assert table.keys() == folders.keys()
    allowed = {}
    for name, needs in table.items():
        assert set(needs) <= allowed.keys(), f"{name} depends on a later row"
        allowed[name] = {name}.union(*(allowed[each] for each in needs))
        included = included_by(folders[name], prefix)
        assert {other: file for other, file in included.items() if other not in allowed[name]} == {}
        assert set(needs) <= included.keys(), f"{name} does not use all that its row names"


def test_no_stage_of_the_compiler_includes_its_drivers():
    for file in [*(ROOT / "src/compiler").glob("*/*.?pp"), *(ROOT / "src/builtins").rglob("*.?pp")]:
        assert not re.search(r'#include "compiler/\w+\.hpp"', file.read_text()), file

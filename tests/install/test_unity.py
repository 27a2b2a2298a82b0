"""The build compiles files in groups, which must change neither what they mean nor what the linter finds."""

import json
import re
from functools import cache
from pathlib import Path

import pytest

from tests.support.paths import BUILD, ROOT

# In clang-format's layout, only what is at namespace scope starts a line.
DECLARATION = re.compile(
    r"(?:(?:struct|class|enum class|enum) |using [\w:]*::)(\w+)"
    r"|[^=({]*?(?<![:\w])(?!function<)([A-Za-z]\w*)(?:[({;]| =)"
)


@cache
def declared(text):
    """Each name at namespace scope, as its namespace, itself, whether it is private, and what an alias stands for."""
    scopes, names = [], set()
    for line in re.sub(r'R"(\w*)\(.*?\)\1"', "", text, flags=re.DOTALL).splitlines():
        line = re.sub(r"^template <[^>]*> ?|\[\[\w+\]\] |function<.*>", "", line)
        if opened := re.fullmatch(r"(?:inline )?namespace ([\w:]*) ?{( *//.*)?", line):
            scopes.append(opened[1])
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif re.match(r"(?!TEST|INSTANTIATE|static_assert|using (namespace|enum) )[A-Za-z]", line) and (
            found := DECLARATION.match(line)
        ):
            alias = re.split(" = |^using ", line)[-1] if line.startswith(("using ", "namespace ")) else None
            names.add(("".join(f"{each}::" for each in scopes if each), found[1] or found[2], "" in scopes, alias))
    return names


@cache
def with_headers(path, folders):
    names = re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE)
    places = (Path(folder, name) for name in names for folder in (path.parent, *folders))
    return {path}.union(*(with_headers(place.resolve(), folders) for place in places if place.exists()))


def clashes(group, folders=()):
    """The private names that another of the group's files declares too, in that namespace or one round it."""
    by_name, paths = {}, with_headers(group, folders)
    assert len(paths) > 1
    for path in paths:
        for scope, name, is_private, alias in declared(path.read_text()):
            by_name.setdefault(name, []).append((path, scope, is_private, alias))
    return {
        f"{name}: {path.name} and {other.name}"
        for name, found in by_name.items()
        for path, scope, is_private, alias in found
        for other, outer, is_hidden, other_alias in found
        if is_private and other != path and not (alias and alias == other_alias)
        if scope == outer or (scope.startswith(outer) and not is_hidden and not alias)
    }


@pytest.mark.parametrize(
    ("private", "other", "is_clash"),
    [
        ("int pick(int) { return 2; }", "namespace {\nint pick(long) { return 1; }\n}  // namespace", True),
        ("constexpr int kOne = 1;", "inline constexpr int kOne = 2;", True),
        ("std::function<int(int)> make(int);", "template <typename T>\nT make(T);", True),
        ("using Unit = char;", "using Unit = short;", True),
        ("using Unit = some::Unit;", "using some::Unit;", False),
        ("void check(int);", "using some::check;", True),
        ("struct Shape {};", "namespace inner {\nstruct Shape {};\n}  // namespace inner", False),
    ],
)
def test_a_clash_is_found(private, other, is_clash, tmp_path):
    (tmp_path / "first.cpp").write_text(f"namespace {{\n{private}\n}}  // namespace\n")
    (tmp_path / "second.cpp").write_text(f"{other}\n")
    (tmp_path / "group.cxx").write_text('#include "first.cpp"\n#include "second.cpp"\n')
    assert bool(clashes(tmp_path / "group.cxx")) == is_clash


def test_the_private_names_of_a_group_differ():
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    groups = {Path(each["file"]): each["command"] for each in commands if "/Unity/" in each["file"]}
    found = (clashes(group, tuple(re.findall(r" -I(\S+)", command))) for group, command in groups.items())
    assert sorted(set().union(*found)) == []


def test_most_files_share_a_group():
    """Or the build and clang-tidy would take twice as long, and nothing would fail."""
    if "OPGRAFT_UNITY:BOOL=OFF" in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("this build has no groups")
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    compiled = sum("opgraft_compiler.dir" in each["command"] for each in commands)
    assert 0 < compiled < len(list((ROOT / "src/compiler").rglob("*.cpp"))) / 4


def test_no_using_declaration_is_unused():
    """clang-tidy looks for these only in the file that it is given, which here is the group's."""
    for path in (path for folder in ("src", "tests/cpp") for path in (ROOT / folder).rglob("*.cpp")):
        code = re.sub(r"//.*", "", path.read_text())
        for name in re.findall(r"^ *using [\w:]*::(\w+);", code, re.MULTILINE):
            assert re.search(rf"(?<![\w:]){name}\b", code) or f"{name}::{name};" in code, f"{path}: {name}"

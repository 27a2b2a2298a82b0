"""The package's imports point one way. Those inside functions count too."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from tests.support.paths import ROOT

# From the top down. A module imports only from its own layer and those below.
LAYERS = {
    "commands": "__main__ cli",
    "jobs": "__init__ _build _measure _page _run _verify",
    "users' kernels and inputs": "_kernels _samples",
    "operators": "_operators",
    "hosts": "_hosts",
    "ONNX models": "_model",
    "foundations": "_core _interrupts _messages _processes _tables _toolchain",
}
PACKAGE = ROOT / "python" / "opgraft"
SOURCES = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")]
FILES = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in SOURCES}


def imported_by(module):
    """A module is the parts of its path, such as ("_build", "__init__")."""
    package = ".".join(["opgraft", *module[:-1]])
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            is_from = isinstance(node, ast.ImportFrom)
            stem = resolve_name("." * node.level + (node.module or ""), package).split(".") if is_from else []
            for top, *parts in ([*stem, *alias.name.split(".")] for alias in node.names):
                if top == "opgraft":
                    candidates = [(*start, *end) for start in (parts, parts[:-1]) for end in ([], ["__init__"])]
                    yield next(each for each in candidates if each in FILES)


IMPORTS = [(module, other) for module in FILES for other in imported_by(module)]


def test_no_module_imports_from_a_layer_above():
    depth = {name: index for index, names in enumerate(LAYERS.values()) for name in names.split()}
    assert {module[0] for module in FILES} == depth.keys()
    assert [(module, other) for module, other in IMPORTS if depth[other[0]] < depth[module[0]]] == []


def test_no_cycle_joins_modules_or_whole_subpackages():
    siblings = TopologicalSorter()
    for module, other in IMPORTS:
        end = 1 + next(index for index, (a, b) in enumerate(zip(module, other, strict=False)) if a != b)
        siblings.add(".".join(module[:end]), ".".join(other[:end]))
    siblings.prepare()  # raises CycleError, which lists the cycle

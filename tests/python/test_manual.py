"""Holds the manual to the code: its links, options, messages and variables, and the first steps that it teaches."""

import ast
import re
import shlex
from functools import cache

import pytest

from opgraft import _core
from opgraft.cli import main, onnx2plugin
from tests.support.paths import ROOT

DOCS = ROOT / "docs"
README = ROOT / "README.md"
PAGES = sorted(DOCS.glob("*.md"))
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
OPTION = re.compile(r"(?<![\w-])--?[a-z][\w-]*")


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def section(page, title):
    return page.read_text().partition(f"\n## {title}\n")[2].split("\n## ")[0]


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@cache
def product_sources():
    patterns = ["python/opgraft/**/*.py", "src/**/*.[ch]pp", "include/**/*.hpp"]
    return {path: path.read_text() for pattern in patterns for path in ROOT.glob(pattern)}


def string_literals(path, source):
    """Adjacent ones are joined, as their language joins them. Comments and docstrings are left out."""
    if path.suffix == ".py":
        nodes = list(ast.walk(ast.parse(source)))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        constants = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
        return [value for value in constants if isinstance(value, str)]
    return re.findall(r'//.*|"((?:[^"\\\n]|\\.)*)"', re.sub(r'"\s*\n\s*"', "", source))


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)\)", section(README, "Manual"))
    assert sorted(listed) == [page.name for page in PAGES]


def test_the_command_line_page_has_every_command_and_option(capsys):
    def help_of(*words):
        assert main([*words, "--help"]) == 0
        return capsys.readouterr().out

    def options(usage):
        names = (re.split(r"\s{2,}", line.strip())[0] for line in re.findall(r"^  -.*", usage, re.MULTILINE))
        return set(OPTION.findall(" ".join(names)))

    page = DOCS / "command-line.md"
    synopsis = CODE_BLOCK.search(page.read_text())[2]
    shown = dict(re.findall(r"^opgraft ([a-z][\w-]*)(.*(?:\n .*)*)", synopsis, re.MULTILINE))
    overview = help_of()
    assert sorted(shown) == sorted(re.findall(r"^  (\S+)", overview.partition("Commands:")[2], re.MULTILINE))

    shared = page.read_text().split("\n## ")[0].replace(synopsis, "") + section(page, "Shapes and inputs")
    assert options(overview) <= set(OPTION.findall(synopsis + shared))
    for command, usage in shown.items():
        real = options(help_of(command))
        assert set(OPTION.findall(usage)) <= real, command
        assert real <= set(OPTION.findall(usage + section(page, command) + shared)), command


def test_the_manual_has_every_short_option_of_onnx2plugin_and_no_false_one(capsys):
    with pytest.raises(SystemExit):
        onnx2plugin.main(["--help"])
    real = set(OPTION.findall(capsys.readouterr().out)) - {"-h", "--help"}
    assert "--node_names" in real
    text = section(DOCS / "tensorrt.md", "Coming from TPAT")
    shown = set(OPTION.findall(re.sub(r"trtexec --.*|opgraft build --host|--help", "", text)))
    assert {each for each in real if not each.startswith("--")} <= shown <= real


def test_quoted_messages_stand_in_the_source():
    """A host's message has the host's name in front, so its cell does not start with a quotation."""
    tables = (DOCS / "troubleshooting.md").read_text().split("\n## Environment variables")[0]
    cells = re.findall(r"^\| (`.*?`) \|", tables, re.MULTILINE)
    messages = [message for cell in cells for message in re.findall(r"`([^`]+)`", cell)]
    assert messages

    files = ["\n".join(string_literals(path, source)) for path, source in product_sources().items()]

    def is_in(file, message):
        return all(part.strip() in file for part in message.split("…"))

    assert [message for message in messages if not any(is_in(file, message) for file in files)] == []


def test_every_environment_variable_is_listed():
    reads = re.compile(r'(?:environ\.get\(|environ\[|getenv\(|environment_\w+\(|Variable = )"([A-Z_]+)"')
    read = {name for source in product_sources().values() for name in reads.findall(source)}
    table = section(DOCS / "troubleshooting.md", "Environment variables").strip().split("\n\n")[0]
    listed = {name for row in table.splitlines() for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    read_by_the_system = {"CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH"}
    assert listed == read | read_by_the_system


@pytest.mark.parametrize("has_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_getting_started(has_gpu, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    if not has_gpu:
        monkeypatch.setattr(_core, "gpus", list)
    printed = ""
    for language, code in CODE_BLOCK.findall((DOCS / "getting-started.md").read_text()):
        if language == "python":
            exec(code, {})
        elif language == "text":
            assert code.strip() in printed
        else:
            for line in code.splitlines():
                status = main(shlex.split(line, comments=True)[1:])
                output, errors = capfd.readouterr()
                printed += output
                if "# needs a GPU" in line and not has_gpu:
                    assert status == 2
                    assert "needs a GPU" in errors
                else:
                    assert status == 0, errors
    assert "Atan, on the CPU" in printed

    names = {}
    exec(CODE_BLOCK.search(section(DOCS / "troubleshooting.md", "Did my kernel run?"))[2], names)
    assert (names["launches"] > 0) == has_gpu

import inspect
import re
import runpy
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest
import typer.main
from polars.testing import assert_frame_equal

import skedast as sk
from skedast import catalog
from skedast.cli.main import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
REFERENCE = ROOT / "docs" / "reference"
PUBLIC = re.findall(r"^from .* as (\w+)$", (ROOT / "src/skedast/__init__.pyi").read_text(), re.MULTILINE)
COMMANDS = typer.main.get_command(app).commands


def read_prose(page):
    return FENCED.sub("", page.read_text())


def find_links(page):
    """Return the file and anchor of each relative link."""
    matches = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in matches]


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def split_sections(page):
    return dict(part.split("\n", 1) for part in read_prose(page).split("\n## ")[1:])


def get_command_options(command):
    visible = [parameter for parameter in COMMANDS[command].params if not getattr(parameter, "hidden", False)]
    return [parameter for parameter in visible if parameter.opts[0].startswith("--")]


def find_options(text):
    return set(re.findall(r"`(--?[a-z][a-z-]*)`", text))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch, skedast):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    source = []
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            source.append(code)
    (tmp_path / "page.py").write_text("\n".join(source))
    runpy.run_path("page.py")
    for language, code in BLOCK.findall(page.read_text()):
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else []:
            if line.startswith("skedast"):
                status, _, messages = skedast(*shlex.split(line, comments=True)[1:])
                assert status == 0, f"{line}\n{messages}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert [path for path, _ in find_links(page) if not path.exists()] == []
    assert [
        (path.name, anchor) for path, anchor in find_links(page) if anchor and anchor not in find_anchors(path)
    ] == []


def test_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} - {path for path, _ in find_links(PAGES[0])} == set()


def test_pages_named_in_code_exist():
    files = [file for directory in ("src", "tests", "benchmarks", "tools") for file in (ROOT / directory).rglob("*.py")]
    named = {path for file in files for path in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_python_reference_names_equal_exports():
    named = set(re.findall(r"`sk\.(\w+)", read_prose(REFERENCE / "python.md")))
    assert named == {*PUBLIC, "__version__"}


def test_python_reference_has_every_setting_with_its_default():
    calls = re.findall(r"`sk\.(\w+)\(([^`]*)\)`", read_prose(REFERENCE / "python.md"))
    documented_once = {
        "variance": {"errors", "season", "covariates", "most_steps"},
        "simulator": {"series", "noise", "freedom", "seed"},
        "learner": {"volatility"},  # only `with_transform` sets it
    }
    assert len(calls) > 60
    for name, arguments in calls:
        parameters = inspect.signature(getattr(sk, name)).parameters
        documented = dict(re.findall(r"(\w+)(?:=(\(.*?\)|[^,]+))?", arguments))
        assert set(documented) <= set(parameters), name
        for setting, default in documented.items():
            assert default in ("", repr(parameters[setting].default).replace("'", '"')), (name, setting)
        shared = {"threads", "options"}
        if name in COMMANDS:
            shared |= {option.name for option in get_command_options(name)}
        elif name.startswith("simulate_"):
            shared |= documented_once["simulator"]
        elif name in ("Trees", "LSTM"):
            shared |= documented_once["learner"]
        elif name in catalog.VARIANCES.values():
            shared |= documented_once["variance"]
        assert set(parameters) - set(documented) - shared == set(), name


@pytest.mark.parametrize("command", COMMANDS)
def test_command_line_reference_has_every_option(command):
    parts = split_sections(REFERENCE / "command-line.md")
    documented = find_options(parts[command.capitalize()])
    declared = {name for option in get_command_options(command) for name in option.secondary_opts or option.opts}
    assert declared - documented - find_options(parts["Every command"] + parts["Reading"]) == set()
    assert documented - declared == set()


@pytest.mark.parametrize(
    ("page", "names"), [("models.md", catalog.MODELS), ("python.md", catalog.VARIANCES | catalog.TRANSFORMS)]
)
def test_reference_has_every_name_that_an_option_takes(page, names):
    assert [name for name in names if f"`{name}`" not in read_prose(REFERENCE / page)] == []


def test_ci_extracts_both_readme_commands():
    (prefix,) = re.findall(r"grep '\^(.*)' README.md", (ROOT / ".ci" / "run").read_text())
    example, tests = (line for line in PAGES[0].read_text().splitlines() if line.startswith(prefix))
    assert "skedast forecast" in example
    assert tests.endswith("pytest")


def test_example_file_equals_script_output():
    actual = runpy.run_path(ROOT / "examples" / "make_sales.py")["simulate_sales"]()
    assert_frame_equal(actual, pl.read_csv(ROOT / "examples" / "sales.csv", try_parse_dates=True))

"""The manual is of today's product: its man pages are fresh, and its commands print what it shows."""

import doctest
import re
import subprocess
from pathlib import Path
from shutil import which

import pytest

from tests.man_pages import MAN_DIRECTORY, render_pages

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "man").glob("*.md"))]
parametrize_pages = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)


def extract_blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def test_man_pages_are_fresh():
    actual = {path.name: path.read_text(encoding="utf-8") for path in MAN_DIRECTORY.iterdir()}
    assert actual == render_pages(), "run: python -m tests.man_pages"


@parametrize_pages
def test_commands_print_what_is_shown(cli, path):
    """After each $ line of a console block stands some of its output, in order; ... marks a gap."""
    Path("sample_data").symlink_to(".")
    for block in extract_blocks(path, "console"):
        for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            result = cli.run_shell(command)
            assert result.status == 0 or expected.startswith("Error"), (command, result.stderr)
            for part in expected.split("...\n"):
                assert " ".join(part.split()) in " ".join((result.stdout + result.stderr).split()), command


@parametrize_pages
def test_python_examples_print_the_expected_output(samples, path):
    text = "\n".join(extract_blocks(path, "pycon")).replace("sample_data/", "")
    examples = doctest.DocTestParser().get_doctest(text, {}, path.name, None, 0)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(examples)
    assert results.failed == 0
    assert results.attempted or path.name != "python.md"


def test_the_equivalents_run(cli):
    page = (ROOT / "man" / "r-and-stata.md").read_text(encoding="utf-8")
    calls = re.findall(r"\| `((?:fit|effects|predict|compare|posterior) [^`]*)` \|$", page, re.MULTILINE)
    assert calls
    for options in calls:
        assert cli.get_text(options.replace("\\|", "|").replace("MODEL", "survey.csv -f 'voted ~ age + party'"))


@pytest.mark.skipif(not which("make"), reason="needs make")
def test_the_makefile_runs(cli):
    (text,) = extract_blocks(ROOT / "man" / "pipelines.md", "make")
    Path("Makefile").write_text(text.replace("\tbinfit", f"\t{cli.command}"))
    subprocess.run(["make", "-s"], check=True, capture_output=True)
    assert r"\toprule" in Path("effects.tex").read_text()


@parametrize_pages
def test_link_targets_exist(path):
    for target in re.findall(r"\]\(([^)#:]+\.(?:md|png))(?:#[^)]*)?\)", path.read_text(encoding="utf-8")):
        assert (path.parent / target).exists()

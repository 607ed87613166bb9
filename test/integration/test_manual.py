import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from pvrcnn_core.settings import NodeSettings, get_definitions, to_parameter_value
from pvrcnn_ros.cli.commands import app

ROOT = Path(__file__).parents[2]
DOCS_PAGES = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *DOCS_PAGES]


def format_parameter_table():
    rows = ["| name | default | range | live | meaning |", "|---|---|---|---|---|"]
    for name, _, default, description, limits, live in get_definitions(NodeSettings):
        default_text = str(to_parameter_value(default)).lower()
        cells = [
            f"`{name}`",
            default_text and f"`{default_text}`",
            "{:g} to {:g}".format(*limits) if limits else "",
            "yes" if live else "",
            description,
        ]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def get_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_parameter_table_matches_the_settings():
    table = format_parameter_table()
    assert f"\n\n{table}\n\n" in (ROOT / "docs/node.md").read_text(), f"paste this into docs/node.md:\n{table}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    text = page.read_text()
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (link or page.name)
        assert target.exists()
        assert not anchor or anchor in get_anchors(target), f"{target.name} has no heading #{anchor}"
    names = re.findall(r"(?<![\w/])((?:tools|test|examples|config|pvrcnn_core|pvrcnn_ros)/[\w/]+\.\w+)", text)
    assert [name for name in names if not (ROOT / name).exists()] == []


def test_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in DOCS_PAGES if f"(docs/{page.name})" not in readme] == []


def test_documented_commands_use_existing_options():
    commands = get_command(app).commands
    lines = [
        line for page in PAGES for line in re.findall(r"(?:^|`)pvrcnn (\w[^`\n]*)", page.read_text(), re.MULTILINE)
    ]
    assert lines
    for line in lines:
        name, *words = shlex.split(line, comments=True)
        known_options = {"--help"}.union(*(option.opts + option.secondary_opts for option in commands[name].params))
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known_options, line

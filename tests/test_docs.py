"""The examples run, and the commands and links exist. docs/contributing.md has the rules."""

import re
import shlex
from pathlib import Path
from textwrap import dedent

import pytest
import typer

from queuekit.cli import app
from tests.django import environment
from tests.support import Store, stores

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ABOUT_OTHER_PROGRAMS = ("benchmarks.md", "chaos.md", "contributing.md")
FENCE = re.compile(r"^ *```(.*?)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"--?[a-z][\w-]*")

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    """Each block's language, the word after that, and its text."""
    for info, text in FENCE.findall(page.read_text()):
        language, _, tag = info.strip().partition(" ")
        yield language, tag, dedent(text)


def examples(page):
    return [block for block in blocks(page) if block[0] == "python" or block[1] == "run"]


def prose(page):
    return FENCE.sub("", page.read_text())


def run_python(project, code, tag, env):
    named = re.match(r"# ([\w/]+\.py)\n", code)
    is_test = re.search(r"^(async def test_|def test_|class Test)", code, re.MULTILINE)
    file = named[1] if named else "test_example.py" if is_test else "example.py"
    project.write(file, code)
    if is_test:
        flags = ["-p", "tests.conftest"] if tag == "fixtures" else []
        env = env | ({"PYTHONPATH": str(ROOT)} if flags else {})
        project.run("-m", "pytest", "-q", "--basetemp=.pytest", *flags, file, env=env)
    elif named:
        project.python(f"import {file.removesuffix('.py').replace('/', '.')}", env=env)
    else:
        project.run(file, env=env)
        (project.path / file).unlink()  # or a later worker would import it


def run_django(project, code):
    if named := re.match(r"# ([\w/]+\.py)\n", code):
        project.write(named[1], code)
        return
    project.interpreter = environment.prepare()
    project.python(
        f"import django\ndjango.setup()\n{code}", env={"DJANGO_SETTINGS_MODULE": "settings"}
    )


def run_shell(project, text):
    output = ""
    for words in filter(None, (shlex.split(line, comments=True) for line in text.splitlines())):
        output += {"python": project.run, "queuekit": project.cli}[words[0]](*words[1:]).stdout
    return output


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, make_project, shared_server):
    project, output = make_project(), ""
    for language, tag, text in examples(page):
        if language != "python":
            output += run_shell(project, text)
            continue
        if tag == "django":
            run_django(project, text)
            continue
        env = {}
        if tag not in ("", "fixtures"):
            assert tag in stores.DEFAULT, f"```python {tag} names no store"
            env = Store.on(shared_server(tag), tag).env
        run_python(project, text, tag, env)
    if page.name == "README.md":
        assert "Receipt sent for order 42" in output


def flags_of(command):
    names = (name for each in command.params for name in (*each.opts, *each.secondary_opts))
    return {"-h", "--help", *names}


@every_page
def test_the_commands_and_flags_exist(page):
    program = typer.main.get_command(app)
    shown = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
    if page.name not in ABOUT_OTHER_PROGRAMS:
        flags = {flag[0] for span in shown if span[:2] == "--" and (flag := FLAG.match(span))}
        assert not flags - flags_of(program).union(*map(flags_of, program.commands.values()))
    for language, _, text in blocks(page):
        if language in ("sh", "bash", "console"):
            shown += text.replace("\\\n", " ").splitlines()
    for line in shown:
        for call in re.findall(r"(?:^|\$ |-m |bin/|[|;&] |=\S+ )queuekit +([^|;&#]+)", line):
            name, *words = call.split() or ["--help"]
            if re.fullmatch(r"[a-z][a-z-]*", name):
                assert name in program.commands, line
            used = {flag[0] for word in (name, *words) if (flag := FLAG.match(word.lstrip("[")))}
            assert not used - flags_of(program.commands.get(name, program)), line


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_the_relative_links_resolve(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}".rstrip("#"))
    assert not broken


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme]

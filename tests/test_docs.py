"""The examples run, and the commands and links exist. docs/contributing.md has the rules."""

import re
import shlex
from contextlib import ExitStack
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
JOB_ID = re.compile(r"\b[0-9a-f]{32}\b")
TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")
DURATION = re.compile(r"\b\d[\d.]* (ms|s|min)\b")
SERVER_OF_SCHEME = {"postgresql+psycopg": "postgres", "redis": "redis"}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    """Each block's language, the word after that, and its text."""
    for info, text in FENCE.findall(page.read_text()):
        language, _, tag = info.strip().partition(" ")
        yield language, tag, dedent(text)


def examples(page):
    return [each for each in blocks(page) if each[0] == "python" or each[1] in ("run", "output")]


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


class Shell:
    """The reader's terminal, which keeps its variables from one block to the next."""

    def __init__(self, project, start_server):
        self.project, self.start_server = project, start_server
        self.job_id = None  # the last one that a command has printed

    def run(self, text):
        output = ""
        for words in filter(None, (shlex.split(line, comments=True) for line in text.splitlines())):
            program, *arguments = (self.job_id if word == "ID" else word for word in words)
            if program == "export":
                self.export(*arguments)
                continue
            done = {"python": self.project.run, "queuekit": self.project.cli}[program](*arguments)
            output += done.stdout + done.stderr
            self.job_id = [self.job_id, *JOB_ID.findall(done.stdout)][-1]
        return output

    def export(self, assignment):
        """A server's address is replaced by that of a test server, so the page's is never used."""
        key, _, value = assignment.partition("=")
        scheme, is_url, _ = value.partition("://")
        if is_url and scheme != "sqlite":
            server = self.start_server(SERVER_OF_SCHEME[scheme])
            value = f"{scheme}://{server.url.partition('://')[2]}"
        self.project.env[key] = value


def comparable_lines(text):
    """The lines that are not blank, without what differs from one run to the next."""
    for name, pattern in {"<id>": JOB_ID, "<time>": TIME, "<duration>": DURATION}.items():
        text = pattern.sub(name, text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def missing_lines(shown, output):
    """The shown lines that were not printed. `…` stands for any text within a line.

    Order is not compared, because a terminal mixes two streams and several processes.
    """
    printed, missing = comparable_lines(output), []
    for line in comparable_lines(shown):
        pattern = ".*".join(map(re.escape, line.split("…")))
        if found := next((each for each in printed if re.fullmatch(pattern, each)), None):
            printed.remove(found)
        else:
            missing.append(line)
    return missing


@pytest.fixture
def start_server():
    """Starts a private server, because a page may create tables of its own there."""
    with ExitStack() as servers:
        yield lambda name: servers.enter_context(stores.new_server(name))


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, make_project, shared_server, start_server):
    project, output, everything = make_project(), "", ""
    shell = Shell(project, start_server)
    for language, tag, text in examples(page):
        if tag == "output":
            assert not missing_lines(text, output), f"The commands printed:\n{output}"
        elif tag == "run":
            output = shell.run(text)
            everything += output
        elif tag == "django":
            run_django(project, text)
        else:
            env = {}
            if tag not in ("", "fixtures"):
                assert tag in stores.DEFAULT, f"```{language} {tag} names no store"
                env = Store.on(shared_server(tag), tag).env
            run_python(project, text, tag, env)
    if page.name == "README.md":
        assert "Receipt sent for order 42" in everything


@pytest.mark.parametrize(
    ("shown", "matches"),
    [
        (f"2030-01-31 09:00:00 done shop.charge {'a' * 32} 12 ms", True),
        ("Stopped after …", True),
        ("Stopped after 2 jobs.", False),
        ("Stopped after", False),
        ("Stopped after 1 job.\nStopped after 1 job.", False),
    ],
)
def test_a_shown_output_must_have_been_printed(shown, matches):
    output = f"2027-01-05 08:06:02 done     shop.charge  {'b' * 32}  0.4 ms\nStopped after 1 job.\n"
    assert (not missing_lines(shown, output)) == matches


def test_the_tutorial_shows_and_checks_the_output_of_every_command():
    tags = [tag for _, tag, _ in blocks(ROOT / "docs/tutorial.md") if tag]
    assert tags == ["run", "output"] * tags.count("run")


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

"""Finds the places where a project's code changes queuekit's settings, and reads their values."""

import ast
import os
import re
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from queuekit.application import files
from queuekit.application.meanings import last_word, outside_functions
from queuekit.application.reading import Reading
from queuekit.errors import ConfigError
from queuekit.settings import sources
from queuekit.settings.connections import configuration
from queuekit.settings.stores import is_store_key

ANY_KEY = "**"
"""Stands for the keys of `configure(**settings)`."""

ENV_FILE = "<env file>"
"""The `place` of settings in an env file that the application may read and a worker does not."""

_NOT_IN_USE = re.compile(r"example|sample|template|dist|test")
_CLIENTS = {"engine": "DATABASE_URL", "redis": "REDIS_URL"}


@dataclass
class Change:
    """A `configure` call, a write to the environment, or an env file that changes settings."""

    file: str
    line: int
    place: str
    """Where the code is: `<module>`, `__main__`, `ENV_FILE` or a function's name."""
    values: dict[str, str] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)
    """The keys whose values only running the code would tell, each with its source text."""
    is_configure: bool = True

    @property
    def unknown_store_keys(self) -> list[str]:
        return [key for key in self.unknown if key == ANY_KEY or is_store_key(key)]

    @property
    def is_in_function(self) -> bool:
        return self.place not in ("<module>", "__main__", ENV_FILE)

    @property
    def has_store_keys(self) -> bool:
        return bool(self.unknown_store_keys) or any(map(is_store_key, self.values))


def changes(reading: Reading, root: Path) -> Iterator[Change]:
    for call, place in reading.configures.items():
        change = Change(reading.file, call.lineno, place)
        for keyword in call.keywords:
            _add(change, keyword.arg or ANY_KEY, keyword.value, reading.tree)
        yield change
    for node in outside_functions(reading.tree):
        change = Change(reading.file, getattr(node, "lineno", 0), "<module>", is_configure=False)
        match node:
            case ast.Assign([ast.Subscript(owner, ast.Constant(str(key)))], value):
                if last_word(owner) == "environ" and sources.is_known(key):
                    _add(change, key, value, reading.tree)
            case ast.Call(ast.Attribute(owner, "setdefault"), [ast.Constant(str(key)), value]):
                is_unset = sources.is_known(key) and not sources.environment().get(key)
                if last_word(owner) == "environ" and is_unset:
                    _add(change, key, value, reading.tree)
            case ast.Call(called) if last_word(called) in ("load_dotenv", "read_env"):
                _add_env_file(change, node, reading.tree, root)
        if change.values or change.unknown:
            yield change


def unread_env_files(root: Path, inner_roots: list[str]) -> Iterator[Change]:
    """Yield the settings of env files that the application may read and a worker does not.

    The `flask` command reads `.flaskenv`, and a program started in a subfolder reads its `.env`.
    """
    overridden = {root / ".flaskenv": configuration().values}
    overridden |= {Path(folder, ".env"): sources.environment() for folder in inner_roots}
    for file, kept in overridden.items():
        if values := _settings_in(file, kept):
            yield Change(files.text(file), 0, ENV_FILE, values, is_configure=False)


def _add(change: Change, name: str, node: ast.expr, tree: ast.Module) -> None:
    key = _CLIENTS.get(name, name)
    with suppress(ConfigError):  # The call itself reports a mistake, if it ever runs.
        try:
            change.values |= sources.from_code({key: _constant(node, tree)})
        except (ValueError, TypeError, LookupError, RecursionError):
            keys = [key] if key == ANY_KEY else sources.from_code({key: ""})
            change.unknown |= dict.fromkeys(keys, _without_text(node))
    if name == "redis" and "QUEUE_CONNECTION" not in configuration().values:
        change.values.setdefault("QUEUE_CONNECTION", "redis")


def _constant(node: ast.expr, tree: ast.Module) -> object:
    """The value of a literal, an environment variable or a constant of the same module."""
    environment = configuration().values
    match node:
        case ast.Subscript(owner, ast.Constant(str(key))) if last_word(owner) == "environ":
            return environment[key.upper()]
        case ast.Call(called, [ast.Constant(str(key)), *default]) if _reads_environment(called):
            return environment.get(key.upper()) or (default and _constant(default[0], tree)) or None
        case ast.Call(called, [url, *_]) if last_word(called).endswith(("_engine", "from_url")):
            if "://" in str(value := _constant(url, tree)):
                return value
        case ast.Name(name):
            bound = [each for each in ast.walk(tree) if _binds(each, name)]
            for statement in tree.body if len(bound) == 1 else ():
                if isinstance(statement, ast.Assign) and statement.targets == bound:
                    return _constant(statement.value, tree)
    return ast.literal_eval(node)


def _reads_environment(called: ast.expr) -> bool:
    return ast.unparse(called).endswith(("getenv", "environ.get"))


def _binds(node: ast.AST, name: str) -> bool:
    match node:
        case ast.Name(found, ast.Store()) | ast.arg(found):
            return found == name
    return False


def _without_text(node: ast.expr) -> str:
    """Return an expression's source for a message, or "..." if it could hold a password."""
    has_text = any(isinstance(each, ast.Constant) for each in ast.walk(node))
    return "..." if has_text else ast.unparse(node)


def _add_env_file(change: Change, call: ast.Call, tree: ast.Module, root: Path) -> None:
    """Take the values of the file that it loads, unless queuekit reads that one anyway."""
    options = {each.arg: each.value for each in call.keywords}
    path = call.args[0] if call.args else options.get("dotenv_path") or options.get("env_file")
    overrides = not options.keys().isdisjoint(("override", "overwrite"))
    kept = () if overrides else sources.environment()
    folders = [folder for folder in Path(change.file).parents if folder.is_relative_to(root)]
    name = _file_name(path, tree) if path else ".env"
    file = next(filter(os.path.isfile, (folder / name for folder in folders)), None)
    if file and (overrides or file != root / ".env"):
        change.values = _settings_in(file, kept)
    elif not file and name != ".env":
        # The name is made as the code runs, so any of the project's other files may be meant.
        others = {each for folder in folders for each in folder.glob("*.env*")} - {root / ".env"}
        for each in sorted(others):
            if not _NOT_IN_USE.search(each.name):
                change.unknown |= dict.fromkeys(_settings_in(each, kept), "...")


def _file_name(path: ast.expr, tree: ast.Module) -> str:
    """Return a path's value, or else the last string in it, as in `BASE_DIR / ".env.live"`."""
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        return str(_constant(path, tree))
    last = re.search(r"'([^'{}]+)'\)*$", ast.unparse(path))
    return last[1] if last else ""


def _settings_in(file: Path, kept: Container[str]) -> dict[str, str]:
    """Return the queuekit settings in an env file, except for the keys in `kept`."""
    with suppress(ConfigError):
        found = sources.env_file(file).items()
        return {key: value for key, value in found if sources.is_known(key) and key not in kept}
    return {}

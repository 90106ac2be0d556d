"""The project root, and the names by which its files are imported."""

from pathlib import Path


def find_root() -> Path:
    """The nearest folder upward with a `.env` or `pyproject.toml`, else the current one."""
    here = Path.cwd()
    return next(filter(is_marked, (here, *here.parents)), here)


def is_marked(folder: Path) -> bool:
    return (folder / ".env").is_file() or (folder / "pyproject.toml").is_file()


def import_name(file: Path, root: Path) -> tuple[Path, str]:
    """The folder that must be on `sys.path`, and the module name, to import a project's file."""
    base = file.parent
    if file.is_relative_to(root):
        while base != root and not _starts_imports(base):
            base = base.parent
    while (base / "__init__.py").is_file() and not (base / "manage.py").is_file():
        if base == root and file.parent != root:
            break
        base = base.parent
    parts = file.relative_to(base).with_suffix("").parts
    return base, ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


def _starts_imports(folder: Path) -> bool:
    if (folder / "manage.py").is_file() or (folder / "pyproject.toml").is_file():
        return True
    return not (folder / "__init__.py").is_file() and (folder.name == "src" or folder == Path.cwd())

"""Installs each peer into an environment of its own, so that none holds back another's version."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.contenders import Contender

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / ".venv-bench"


def install(contender: Contender) -> None:
    """Install the newest releases, unless the same packages are already there."""
    home = PEERS / contender.name
    receipt = home / "installed"
    wanted = " ".join((sys.version, *contender.packages))
    if not contender.packages or (receipt.exists() and receipt.read_text() == wanted):
        return
    print(f"Installing {contender.title}", file=sys.stderr)
    if contender.runtime == "node":
        home.mkdir(parents=True, exist_ok=True)
        _run("npm", "install", "--no-package-lock", "--prefix", home, *contender.packages)
    else:
        uv = (sys.executable, "-m", "uv", "--quiet")
        _run(*uv, "venv", "--clear", "--no-project", "--python", sys.executable, home)
        _run(*uv, "pip", "install", "--python", home, *contender.packages)
    receipt.write_text(wanted)


def version(contender: Contender) -> str:
    package = contender.packages[0].partition("[")[0] if contender.packages else contender.name
    if contender.runtime == "node":
        manifest = _node_modules(contender) / package / "package.json"
        return str(json.loads(manifest.read_text())["version"])
    script = f"from importlib.metadata import version; print(version({package!r}))"
    return _run(python(contender), "-c", script)


def driver_command(contender: Contender) -> list[str]:
    if contender.runtime == "node":
        return ["node", str(ROOT / "benchmarks/adapters/driver.cjs"), contender.adapter]
    return [python(contender), "-m", "benchmarks.adapters.driver", contender.adapter]


def search_paths(contender: Contender) -> dict[str, str]:
    return {"PYTHONPATH": str(ROOT), "NODE_PATH": str(_node_modules(contender))}


def python(contender: Contender) -> str:
    return str(PEERS / contender.name / "bin/python") if contender.packages else sys.executable


def _node_modules(contender: Contender) -> Path:
    return PEERS / contender.name / "node_modules"


def _run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()

"""Each module here is a workload, and takes part in every run. It holds:

- its jobs, whose bodies are inside `with ledger.run():`
- `produce(sender, random, count)`, which dispatches about `count` jobs through a `Sender`
- `check(evidence)`, which yields a sentence for each breach of its own invariants
"""

from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType


def names() -> list[str]:
    return [module.name for module in iter_modules(__path__)]


def module_name(name: str) -> str:
    return f"{__name__}.{name}"


def load(name: str) -> ModuleType:
    return import_module(module_name(name))

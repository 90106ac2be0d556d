"""The backend contract as tests. Subclass `BackendConformance` and supply a `backend` fixture."""

# ruff: noqa: E402

import pkgutil

import pytest

# pytest explains a failed assert only in modules that it is told of before they are imported.
pytest.register_assert_rewrite(*(m.name for m in pkgutil.iter_modules(__path__, f"{__name__}.")))

from queuekit.testing.conformance.cancelling import Cancelling
from queuekit.testing.conformance.debouncing import Debouncing
from queuekit.testing.conformance.group_model import GroupsAgainstTheModel
from queuekit.testing.conformance.group_races import GroupRaces
from queuekit.testing.conformance.groups import Groups
from queuekit.testing.conformance.history import HistoryBlocks
from queuekit.testing.conformance.inspection import Inspection
from queuekit.testing.conformance.keys import Keys
from queuekit.testing.conformance.leases import Leases
from queuekit.testing.conformance.limits import GroupLimits
from queuekit.testing.conformance.migrating import Migrating
from queuekit.testing.conformance.model import AgainstTheModel
from queuekit.testing.conformance.ordering import Ordering
from queuekit.testing.conformance.pushing import Pushing
from queuekit.testing.conformance.races import Races
from queuekit.testing.conformance.records import Records
from queuekit.testing.conformance.removing import Removing
from queuekit.testing.conformance.replacing import Replacing
from queuekit.testing.conformance.results import KeptResults
from queuekit.testing.conformance.scanning import Scanning
from queuekit.testing.conformance.settlement_model import SettlementsAgainstTheModel
from queuekit.testing.conformance.settlement_races import SettlementRaces
from queuekit.testing.conformance.settlements import Settlements
from queuekit.testing.conformance.side_queues import SideQueues
from queuekit.testing.conformance.signals import Signals
from queuekit.testing.conformance.surveying import Surveying
from queuekit.testing.conformance.tokens import Tokens
from queuekit.testing.conformance.waits import Waits
from queuekit.testing.conformance.waits_with_keys import WaitsWithKeys
from queuekit.testing.conformance.watching import Watching

__all__ = ["BackendConformance"]


class BackendConformance(
    Pushing,
    Ordering,
    Leases,
    Tokens,
    Surveying,
    Watching,
    Inspection,
    Removing,
    Records,
    Migrating,
    Keys,
    Debouncing,
    Groups,
    GroupLimits,
    Replacing,
    Settlements,
    SideQueues,
    Signals,
    Waits,
    WaitsWithKeys,
    Cancelling,
    KeptResults,
    HistoryBlocks,
    Scanning,
    SettlementRaces,
    Races,
    GroupRaces,
    AgainstTheModel,
    GroupsAgainstTheModel,
    SettlementsAgainstTheModel,
):
    """Every test takes the fixture `backend`: a backend on a store that is new and empty.

    The store's clock must be within a second of this machine's.
    """

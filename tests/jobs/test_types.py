"""Values whose annotation is missing, or says less than their type."""

import enum
import sys
import typing
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, NamedTuple, NewType, Protocol, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuekit import InvalidJob, dispatch_by_name, job
from queuekit.admin.query import Query
from queuekit.contracts import StoredJob
from queuekit.dispatch.info import stored_info
from queuekit.jobs.arguments import Mismatch
from queuekit.testing import FakeQueue
from tests.jobs.test_arguments import LIMIT, arrived, seeded, taking

ID = UUID(int=7)
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


class Stream:
    pass


class Readable(Protocol):
    def read(self) -> str: ...


class Email(str):
    pass


class Level(enum.IntEnum):
    HIGH = 3


class Colour(enum.Enum):
    RED = "red"


@dataclass(frozen=True)
class Event:
    id: UUID
    data: dict[str, Any]


class Renamed(msgspec.Struct, rename="camel"):
    some_data: Any


class Span(NamedTuple):
    start: Any


class Options(TypedDict):
    extra: Any


class Cat(pydantic.BaseModel):
    name: str


class Dog(pydantic.BaseModel):
    name: str
    tricks: list[Any]


def exactly(value):
    """Equal only for values of the same types, at every depth."""
    if isinstance(value, dict):
        return type(value), [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(exactly(each)) for each in value)
    if isinstance(value, list | tuple | deque):
        return type(value), [exactly(each) for each in value]
    return repr(value.replace(fold=0) if isinstance(value, datetime | time) else value)


hashable = st.recursive(
    st.one_of(
        *(st.none(), st.booleans(), st.integers(), st.text("ab$1", max_size=2), st.uuids()),
        *(st.decimals(allow_nan=False), st.dates(), st.times(), st.timedeltas(), st.binary()),
        st.datetimes(timezones=st.none() | st.just(UTC)),
        st.floats(allow_nan=False, allow_infinity=False),
    ),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=2),
    max_leaves=2,
)
keys = st.integers() | st.uuids() | st.dates() | st.none() | st.text("ab$") | st.tuples(st.dates())
anything = st.recursive(
    hashable | st.sets(hashable, max_size=2),
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(keys, inner, max_size=3)
    ),
    max_leaves=5,
)


@settings(seeded, max_examples=100)
@given(anything)
def test_a_value_without_annotation_arrives_as_itself(value):
    assert exactly(arrived(Any, value)) == exactly(value)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        *((Any, each) for each in (ID, NOON, Decimal("1.50"), (1, 2), {1, 2}, date.min, time.max)),
        *((Any, each) for each in (timedelta(1), Path("a"), PurePosixPath("a"), bytearray(b"a"))),
        *((Any, each) for each in (OrderedDict(a=1), Counter("aab"), deque([ID]), {True: 1})),
        (Any, defaultdict(list, a=[ID])),
        (Any, {"$call": {"types": {"value": "UUID"}}}),
        (object, ID),
        (list, [ID, str(ID)]),
        (set, {(1, 2)}),
        (dict, {1: "a"}),
        (dict[str, Any], {"at": NOON}),
        (dict[tuple[int, int], str], {(1, 2): "a"}),
        (OrderedDict[str, UUID], OrderedDict(a=ID)),
        (list[Event], [Event(ID, {"at": NOON})]),
        (Renamed, Renamed(ID)),
        (Span, Span(NOON)),
        (Options, {"extra": {1}}),
        (Iterable[UUID], {ID}),
        *((hint, "text") for hint in (Stream, Readable, Stream | None, int | Stream, typing.IO)),
        *((hint, ID) for hint in (Stream, Callable[[], int], TypeVar("T"), "Missing", 5)),
        (list[Stream], [ID]),
        (Annotated[Stream, "a note"], ID),
        (NewType("Key", Stream), ID),
        (NewType("Key", UUID), ID),
        (typing.Literal[Colour.RED], Colour.RED),
        (typing.AnyStr, b"a"),
        (typing.LiteralString, "a"),
        (Email, Email("a@b.c")),
        *((str | UUID, each) for each in (ID, str(ID))),
        *((UUID | str | None, each) for each in (ID, str(ID), None)),
        (str | Path, Path("a")),
        (date | datetime, NOON),
        (list[int] | tuple[int, ...], (1,)),
        *((Cat | Dog, each) for each in (Cat(name="a"), Dog(name="a", tricks=[]))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_the_annotation_leaves_open_arrives_as_itself(annotation, value):
    assert exactly(arrived(annotation, value)) == exactly(value)


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (str, ID, "UUID would arrive as str"),
        (list[int], (1,), "tuple would arrive as list"),
        (dict[str, Any], {1: ID}, "int would arrive as str"),
        (str | UUID, 5, r"Expected `str \| UUID`, got `int`"),
        (Annotated[int, msgspec.Meta(gt=0)], 0, "does not fit its annotation"),
        (Stream, Stream(), "a Stream is not JSON"),
        (Any, Colour.RED, "Colour would arrive as str. Annotate"),
        (Any, Span(1), "Span would arrive as list. Annotate"),
        (Any, Event(ID, {}), "Event would arrive as dict. Annotate"),
        (Any, {1: "a", "1": "b"}, "would change"),
        (Any, deque([1], maxlen=2), "cannot be stored"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_no_tag_can_restore_is_refused(annotation, value, message):
    with pytest.raises(InvalidJob, match=f"argument 'value' .*{message}"):
        arrived(annotation, value)


def test_subclasses_of_scalars_arrive_as_their_base():
    class Key(UUID):
        pass

    for annotation in (int, Any):
        assert exactly(arrived(annotation, Level.HIGH)) == "3"
    for annotation in (UUID, Any):
        assert exactly(arrived(annotation, Key(int=7))) == exactly(ID)
    assert type(arrived(list[str], [Email("a")])[0]) is str
    assert arrived(Sequence[int] | None, (1,)) == [1]


@pytest.mark.parametrize(
    ("base", "parts"),
    [
        (list, [[ID]]),
        (Decimal, ["1.10"]),
        (date, [2026, 3, 1]),
        (datetime, [2026, 3, 1, 2, 3, 4, 5, UTC]),
    ],
)
def test_a_library_s_own_list_or_date_arrives_as_its_base(base, parts):
    value = type("Subclass", (base,), {})(*parts)
    for annotation in (Any, base):
        assert repr(arrived(annotation, value)) == repr(base(*parts))


def test_a_time_that_would_lose_its_zone_or_its_nanoseconds_is_refused():
    precise = type("Timestamp", (datetime,), {"nanosecond": 1})(2026, 3, 1)
    for value in (time(9, tzinfo=ZoneInfo("Europe/Paris")), precise):
        with pytest.raises(InvalidJob, match="argument 'value'"):
            arrived(Any, value)


def test_django_s_strings_arrive_as_strings(make_project):
    make_project().python("""
        import django.conf, queuekit
        django.conf.settings.configure(USE_I18N=False)
        from django.db.models import IntegerChoices, TextChoices
        from django.utils.datastructures import MultiValueDict
        from django.utils.safestring import mark_safe
        from django.utils.translation import gettext_lazy

        class Status(TextChoices):
            PAID = "paid", "Paid in full"

        class Rank(IntegerChoices):
            FIRST = 1, "First"

        @queuekit.job
        def note(text: str, rank: int, loose):
            seen.append((text, rank, loose["text"], *loose))

        queuekit.configure(connection="sync")
        for text in (mark_safe("paid"), Status.PAID, gettext_lazy("paid")):
            seen = []
            note.dispatch(text, Rank.FIRST, {"text": text, text: 0})
            assert seen == [("paid", 1, "paid", "text", "paid")]
            assert [*map(type, seen[0])] == [str, int, str, str, str]
        try:
            note.bind("", 1, MultiValueDict({"a": [1, 2]}))
        except queuekit.InvalidJob:
            pass
        else:
            raise AssertionError("a value was lost")
    """)


def test_variadic_arguments_keep_their_types():
    @job
    def collect(*args, **kwargs): ...

    payload = collect.bind(ID, (1,), at=NOON).payload
    assert collect.handler.arguments.decode(payload) == ((ID, (1,)), {"at": NOON})


def test_tags_are_stored_only_when_they_are_needed():
    def stored(annotation, value):
        return taking(annotation).encode((value,), {}, LIMIT)

    assert stored(Any, {"a": [1]}) == b'{"value":{"a":[1]}}'
    assert stored(tuple[UUID], (ID,)) == b'{"value":["%b"]}' % str(ID).encode()
    assert stored(dict[str, int], Counter("a")) == b'{"value":{"a":1}}'
    assert len(stored(Any, [ID] * 100)) < len(stored(list[UUID], [ID] * 100)) + 50


def test_a_payload_without_tags_stays_plain_json():
    payload = b'{"value":["%b",[1],{"1":"2026-03-01"}]}' % str(ID).encode()
    assert taking(Any).decode(payload) == (([str(ID), [1], {"1": "2026-03-01"}],), {})


def test_an_annotation_that_a_deploy_adds_wins_over_the_tag():
    payload = taking(Any).encode((ID,), {}, LIMIT)
    assert taking(UUID).decode(payload)[0] == (ID,)
    assert taking(str).decode(payload)[0] == (str(ID),)


@pytest.mark.parametrize(
    "notes", ['{"types":{"value":"os.system"}}', '{"types":{"value":["set"]}}', '{"newer":1}', "1"]
)
def test_notes_that_this_version_does_not_know_defer_the_job(notes):
    with pytest.raises(Mismatch):
        taking(Any).decode(f'{{"$call":{notes},"value":"a"}}'.encode())


def test_people_see_and_search_only_the_arguments():
    @job(name="pay")
    def pay(order, token): ...

    stored = StoredJob(
        id="a",
        queue="default",
        name="pay",
        payload=pay.bind(ID, (Decimal(5),)).payload,
        headers="",
        priority=0,
        state="ready",
        at=0,
        attempts=None,
    )
    assert stored_info(stored).arguments == {"order": str(ID), "token": "[hidden]"}
    assert Query(text=str(ID)).matches(stored_info(stored))
    assert not any(Query(text=word).matches(stored_info(stored)) for word in ("$call", "uuid"))
    with pytest.raises(InvalidJob, match="after its parameters"):
        dispatch_by_name("pay", {"$call": {}})


def test_keys_and_groups_use_the_restored_values():
    @job(unique=True, group="{day:%Y}")
    def close(day, ids): ...

    call = close.bind(NOON, {1, 9, ID})
    assert (close.bind(ids={ID, 9, 1}, day=NOON).key, call.group) == (call.key, "2026")


def test_types_reach_the_on_failure_job():
    seen = []

    @job
    def alert(order, at, fee, label: str, error):
        seen.append((order, at, fee, label))

    @job(max_attempts=1, on_failure=alert)
    def charge(order, at: datetime, label, other, fee=Decimal(2)):
        raise ValueError

    with FakeQueue() as queue:
        charge.dispatch(ID, NOON, ID, {1})
        queue.assert_dispatched(charge, {"order": ID, "other": {1}, "fee": Decimal(2)})
        queue.run(allow_errors=True)
    assert seen == [(ID, NOON, Decimal(2), str(ID))]


@pytest.mark.usefixtures("sync")
def test_a_result_keeps_its_types_beside_plain_json():
    returned = job(name="a", keep_result=60)(lambda: None).handler.returned
    encoded, note = returned.encode({"total": (Decimal(1), ID), None: 1})
    assert returned.decode(encoded, note) == {"total": (Decimal(1), ID), None: 1}
    assert returned.decode(encoded) == {"total": ["1", str(ID)], "null": 1}
    assert returned.encode([1]) == (b"[1]", "")
    assert returned.decode(*returned.encode(Cat(name="a"))) == {"name": "a"}
    assert job(name="b", keep_result=60)(lambda: (ID, 1)).dispatch().result() == (ID, 1)


def test_values_that_share_references_are_refused_quickly(make_project):
    """In a process of its own, whose memory is capped."""
    make_project().python("""
        import dataclasses, resource, time, typing
        import msgspec, pydantic, queuekit

        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        queuekit.configure(connection="sync")

        @dataclasses.dataclass
        class Pair:
            left: typing.Any
            right: typing.Any

        class Node(msgspec.Struct):
            children: typing.Any

        class Model(pydantic.BaseModel):
            left: typing.Any
            right: typing.Any

        def doubled(wrap):
            value = 0
            for _ in range(40):
                value = wrap(value)
            return value

        @queuekit.job(keep_result=60)
        def take(value=None):
            return large

        def refusal(call, *args):
            try:
                call(*args)
            except queuekit.QueueError as error:
                return str(error)

        began = time.process_time()
        for large in (
            doubled(lambda b: [b, b]),
            doubled(lambda b: (b, b)),
            doubled(lambda b: {"a": b, "b": b}),
            doubled(lambda b: Pair(b, b)),
            doubled(lambda b: Model(left=b, right=b)),
            Node(doubled(lambda b: [b, b])),
            ["x" * 500_000] * 100_000,
            [{"x" * 500_000: 0}] * 100_000,
            [b"x" * 500_000, 1] * 100_000,
            [10**4000] * 400_000,
        ):
            assert "too large" in refusal(take.bind, large)
            assert "too large" in refusal(queuekit.dispatch_by_name, "other", {"value": large})
            assert "over QUEUE_MAX_PAYLOAD_BYTES" in refusal(take.dispatch().result)
        assert time.process_time() - began < 3
    """)


@settings(seeded, max_examples=30)
@given(anything)
def test_a_value_that_just_fits_the_limit_is_taken(value):
    arguments = taking(Any)
    payload = arguments.encode(([value] * 30,), {}, LIMIT)
    assert arguments.encode(([value] * 30,), {}, len(payload)) == payload


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the type statement")
def test_type_aliases():
    scope = {"UUID": UUID, "Stream": Stream, "Event": Event}
    exec(
        "type Ids = list[UUID]\n"
        "type Tree = dict[str, Tree] | Stream\n"
        "type Many[T] = list[T] | None\n",
        scope,
    )
    assert taking(scope["Ids"]).decode(b'{"value":["%b"]}' % str(ID).encode())[0] == ([ID],)
    assert arrived(scope["Tree"], {"a": {"b": ID}}) == {"a": {"b": ID}}
    assert arrived(scope["Many"][Event], [Event(ID, {})]) == [Event(ID, {})]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs deferred annotations")
def test_names_that_are_not_defined_yet_need_no_quotes(make_project):
    project = make_project()
    project.write(
        "shop.py",
        """
        import functools, os
        from dataclasses import dataclass
        from typing import TYPE_CHECKING, Annotated
        from queuekit import Secret, job

        if TYPE_CHECKING:
            from uuid import UUID

        seen = []

        def traced(function):
            @functools.wraps(function)
            def wrapper(*args: UUID, **kwargs) -> UUID:
                return function(*args, tracer=1, **kwargs)
            return wrapper

        @dataclass
        class Early:
            id: UUID

        @job
        def alert(id: UUID, error: str, note: Line | None = None): ...

        @job(unique="{id}", on_failure=alert, keep_result=60)
        @traced
        def bill(
            id: UUID, line: Line, pin: Annotated[UUID, Secret], tracer, note: Early = None
        ) -> Line:
            seen.append(id)
            return line

        @job(cron="@daily")
        def sweep(a: os.Missing = 1, b: "Line" = None, c: list[UUID] | None = None): ...

        @dataclass
        class Line:
            price: int
        """,
    )
    project.python("""
        import uuid, shop
        from queuekit.testing import FakeQueue

        with FakeQueue() as queue:
            handle = shop.bill.dispatch(id := uuid.uuid4(), shop.Line(3), 1234)
            shop.sweep.dispatch(c=[id])
            queue.assert_dispatched(shop.bill, {"id": id})
            queue.run()
            assert (handle.result(), shop.seen) == (shop.Line(3), [id])
        assert "pin" in shop.bill.route.target.headers
    """)

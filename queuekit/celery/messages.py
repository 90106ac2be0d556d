"""Packs a Celery message into a job's payload, and unpacks it again.

The arguments are stored by name, as any job's are, so that they can be shown, searched and hidden.
The rest is in the payload's notes, which are never shown. A body that is not plain JSON is kept
there untouched, and the arguments are then only a copy for people to read.
"""

from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import msgspec
from celery.signals import before_task_publish
from kombu import Message
from kombu.utils import json
from msgspec import Raw, Struct

from queuekit.celery.signatures import Signature, signature_of
from queuekit.contracts import Reserved
from queuekit.jobs.arguments import Corrupt
from queuekit.jobs.payloads import NOTES_KEY, plain_arguments, too_large

ID = "celery_id"
"""The task's id is shown as one more argument, by which its jobs can be found."""
_ITEMS = "it"
"""The argument in which `map`, `starmap` and `chunks` have their calls. It counts as a secret."""
_JSON = "application/json"
_LONGEST_COPY = 1024


class _Packed(Struct, array_like=True, gc=False):
    content_type: str
    content_encoding: str
    details: str
    """The headers and the properties, in kombu's JSON."""
    positional: list[str]
    """The names of the arguments that were given by position."""
    embed: Raw
    """The third part of a JSON body, with the task's links, chain and chord."""
    body: bytes | None = None


class _Notes(Struct, gc=False):
    celery: _Packed | None = None


class Payload(NamedTuple):
    data: bytes
    secrets: tuple[str, ...]


_encode = msgspec.json.encode
_encode_copy = msgspec.json.Encoder(enc_hook=lambda value: f"<{type(value).__name__}>").encode
_split_body = msgspec.json.Decoder(tuple[list[Raw], dict[str, Raw], Raw]).decode
_split_payload = msgspec.json.Decoder(dict[str, Raw]).decode
_read_notes = msgspec.json.Decoder(_Notes).decode
_UNREADABLE = TypeError, ValueError, RecursionError, msgspec.MsgspecError

_unserialized: ContextVar[Any] = ContextVar("queuekit.celery.body", default=None)


def follow_bodies() -> None:
    """See each body before it is serialized, so that no producer has to load a pickle."""
    before_task_publish.connect(_note_body)


def _note_body(body: Any = None, headers: Any = None, **_: object) -> None:
    _unserialized.set((headers and headers.get("id"), body))


def forget_body() -> None:
    """Call this only once the message is stored, because kombu may try to publish it again."""
    _unserialized.set(None)


def _arguments_of(headers: dict[str, Any]) -> tuple[Any, Any]:
    id, body = _unserialized.get() or (None, None)
    return (body[0], body[1]) if body and id == headers["id"] else ((), {})


def group_of(headers: dict[str, Any]) -> object:
    """The id of the group to which a message belongs, or whose end it waits for."""
    args = _arguments_of(headers)[0] if headers["task"] == "celery.chord_unlock" else ()
    return args[0] if args else headers.get("group")


def pack(message: dict[str, Any], limit: int) -> Payload:
    """Make a payload of a message, which is as kombu's `prepare_message` makes it."""
    headers, properties, body = message["headers"], message["properties"], message["body"]
    args, kwargs = _arguments_of(headers)
    signature = signature_of(name := headers["task"])
    names = [*signature.positional[: len(args)]]
    names += (f"arg{n}" for n in range(len(names), len(args)))
    kind = message["content-type"], message["content-encoding"]
    packed = _Packed(*kind, json.dumps((headers, properties)), names, Raw(b"null"))
    body = body.encode() if isinstance(body, str) else body

    # The arguments of Celery's own tasks hold those of others, without the names that hide secrets.
    is_shown = not name.startswith("celery.")
    is_plain = is_shown and kind[0] == _JSON and "compression" not in headers
    if not (is_plain and (arguments := _take_apart(body, packed)) is not None):
        packed.body = body
        named = {**dict(zip(names, args, strict=True)), **kwargs}
        arguments = _copies(named if is_shown else {k: v for k, v in kwargs.items() if k == _ITEMS})
    data = _joined(packed, headers["id"], arguments)
    if len(data) > limit and packed.body is not None:
        short = {name: raw for name, raw in arguments.items() if len(raw) <= _LONGEST_COPY}
        data = _joined(packed, headers["id"], short)
    if len(data) > limit:
        largest = max(arguments, key=lambda each: len(arguments[each]), default="its data")
        raise too_large(name, f"{len(data):,}", largest, limit)
    secrets = _secrets(signature, names, args, kwargs, properties) if is_shown else (_ITEMS,)
    return Payload(data, secrets)


def _take_apart(body: bytes, packed: _Packed) -> dict[str, Raw] | None:
    """The arguments by name, or None if the body could not be put together again from them."""
    if b'"__type__"' in body:  # This is how kombu writes a date or a UUID, which is hard to read.
        return None
    try:
        args, kwargs, embed = _split_body(body)
        arguments = dict(zip(packed.positional, args, strict=True)) | kwargs
    except _UNREADABLE:
        return None
    if len(arguments) < len(args) + len(kwargs) or ID in arguments or NOTES_KEY in arguments:
        return None
    packed.embed = embed
    return arguments


def _copies(values: dict[Any, Any]) -> dict[str, Raw]:
    copies = {}
    for name, value in values.items():
        if isinstance(name, str) and name.isidentifier() and name != ID:
            copies[name] = Raw(_encode(f"<{type(value).__name__}>"))
            with suppress(*_UNREADABLE):
                copies[name] = Raw(_encode_copy(value))
    return copies


def _joined(packed: _Packed, id: object, arguments: dict[str, Raw]) -> bytes:
    return _encode({NOTES_KEY: _Notes(packed), **arguments, ID: str(id)})


def _secrets(
    signature: Signature, names: list[str], args: Any, kwargs: Any, properties: dict[str, Any]
) -> tuple[str, ...]:
    """The names of the arguments to hide.

    Nothing tells whether an argument without a name is a secret, so only numbers are shown.
    `argsrepr` and `kwargsrepr` are Celery's way of hiding arguments.
    """
    known = len(signature.positional)
    unnamed = zip(names[known:], args[known:], strict=True)
    hidden = [name for name, value in unnamed if not isinstance(value, int | float | None)]
    if properties.get("argsrepr") is not None:
        hidden = names
    return (*signature.secrets, *hidden, *(() if properties.get("kwargsrepr") is None else kwargs))


def unpack(job: Reserved, accept: set[str]) -> Message:
    """Its body is not loaded yet, and never will be unless its content type is accepted."""
    try:
        arguments = _split_payload(job.payload)
        if (packed := _read_notes(arguments.pop(NOTES_KEY, b"{}")).celery) is None:
            return _from_plain_job(job)
        headers, properties = json.loads(packed.details)
        if (body := packed.body) is None:
            del arguments[ID]
            args = [arguments.pop(name) for name in packed.positional]
            body = _encode((args, arguments, packed.embed))
        delivery = properties["delivery_info"]
    except (*_UNREADABLE, KeyError) as error:
        raise Corrupt(f"Corrupt payload: it holds no Celery message ({error})") from None
    kind = packed.content_type, packed.content_encoding
    return Message(body, None, *kind, delivery, properties, headers, accept=accept)


def _from_plain_job(job: Reserved) -> Message:
    """A task can also be sent with `queuekit dispatch` or `dispatch_by_name`."""
    body = _encode(((), plain_arguments(job.payload), {}))
    headers, delivery = {"task": job.name, "id": job.id}, {"exchange": "", "routing_key": job.queue}
    return Message(body, None, _JSON, "utf-8", delivery, {}, headers, accept={_JSON})

"""A kombu transport that only publishes. `queuekit work` does the consuming."""

from typing import Any, NoReturn

from kombu.exceptions import OperationalError
from kombu.transport import virtual

from queuekit.celery import publishing, settings, signatures
from queuekit.celery.errors import NotSupported
from queuekit.errors import ConfigError, ConnectionFailed, OutcomeUnknown
from queuekit.settings.connections import configuration

_HIGHEST_PRIORITY, _LAST_ON_REDIS = 100, 9


class Channel(virtual.Channel):  # type: ignore[misc]
    _has_checked = False

    def basic_publish(self, message: Any, exchange: str, routing_key: str, **_: object) -> None:
        if not self._has_checked:
            self._check_apps()
        if "task" not in message["headers"]:
            raise NotSupported(
                "queuekit carries only Celery's tasks, and not its events or other messages. Give "
                "those a broker of their own, and watch tasks with `queuekit dashboard`."
            )
        message["properties"]["delivery_info"].update(exchange=exchange, routing_key=routing_key)
        is_larger_first = self.connection.client.transport_options.get(settings.LARGER_FIRST)
        given = max(int(message["properties"].get("priority") or 0), 0)
        priority = min(given, _HIGHEST_PRIORITY) if is_larger_first else -min(given, _LAST_ON_REDIS)
        try:
            publishing.publish(message, self._queues_for(exchange, routing_key), priority)
        except OutcomeUnknown as error:  # kombu must not send it again as another job.
            raise OperationalError(str(error)) from error

    def _check_apps(self) -> None:
        for app in signatures.apps():
            settings.refuse_unsupported(app, in_worker=False)
        self._has_checked = True

    def _queues_for(self, exchange: str, routing_key: str) -> list[str]:
        if not exchange:
            return [routing_key]
        # No broker remembers the bindings that a worker has declared, so they are declared here.
        for app in signatures.apps():
            for queue in list(app.amqp.queues.values()):
                if not self.state.queue_index.get(queue.name):
                    queue(self).declare()
        if self.typeof(exchange).type == "fanout":
            raise NotSupported(
                f"The exchange {exchange!r} broadcasts, and a queuekit job runs on one worker. "
                "Give each worker a queue of its own, and send the task to each of those."
            )
        if not (queues := sorted(self._lookup(exchange, routing_key))):
            raise ConfigError(
                f"No queue is bound to the exchange {exchange!r} with the routing key "
                f"{routing_key!r}, so the task would be lost. Add one to task_queues, or give the "
                "task a queue."
            )
        return queues

    def queue_declare(self, queue: Any = None, passive: bool = False, **options: Any) -> Any:
        """A passive declaration is how applications ask for a queue's length."""
        declared = super().queue_declare(queue, passive, **options)
        if not passive:
            return declared
        counts = configuration().connection(None).backend.counts().get(queue)
        return declared._replace(message_count=counts.ready if counts else 0)

    def basic_consume(self, *_: object, **__: object) -> NoReturn:
        raise NotSupported(
            "Nothing can consume from queuekit://. Run `queuekit work --celery APP` in place of "
            "`celery worker`, and `queuekit dashboard` in place of `celery events` or Flower."
        )

    basic_get = basic_consume

    def _purge(self, queue: str) -> NoReturn:
        raise NotSupported(f"Celery cannot purge here. Run `queuekit clear --queue {queue}`.")


class Transport(virtual.Transport):  # type: ignore[misc]
    Channel = Channel
    driver_type = driver_name = "queuekit"
    connection_errors = (ConnectionFailed,)
    """These have changed nothing, so `task_publish_retry` may send the message again."""
    channel_errors = ()

    @property
    def default_connection_params(self) -> dict[str, Any]:
        """With a default host, kombu would warn that the URL names none."""
        return {}

    def __init__(self, client: Any, **options: Any) -> None:
        super().__init__(client, **options)
        if client.hostname not in (None, "", "localhost"):
            raise ConfigError(
                "The broker URL is just queuekit://, with no host. Choose the store with "
                "QUEUE_CONNECTION and its settings, as for any job."
            )

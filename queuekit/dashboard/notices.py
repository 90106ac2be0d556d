"""What a page says after a change. Each message names what was changed."""

from queuekit.lifecycle.retrying import KEY_IS_HELD
from queuekit.text import plural

_OF_ONE = {
    "retry": ("Retried {}.", "Did nothing: {} is no longer among the failed jobs."),
    "key-held": ("", "Did not retry {}. " + KEY_IS_HELD),
    "forget": ("Deleted {}.", "Did nothing: {} is no longer failed or finished."),
    "cancel": ("Cancelled {}.", "Did nothing: {} had already ended."),
    "cancelling": ("Asked {} to stop. It is being cancelled.", ""),
    "terminate": ("Cancelled {}, and told the workers to stop it now.", "{} had already ended."),
    "run-now": ("Made {} ready to run now.", "Did nothing: {} is no longer delayed."),
    "emit": ("Sent {}.", "Did nothing: the job does not wait for {}."),
    "pause": ("Paused {}. Its running jobs finish, and no more start.", ""),
    "resume": ("Resumed {}.", "Did nothing: {} was not paused."),
    "pause-schedule": ("Paused {}. Its jobs that are already dispatched still run.", ""),
    "resume-schedule": ("Resumed {}, from its next tick.", ""),
    "run-schedule": ("Dispatched the job of {}.", "Did nothing: the job of {} is already queued."),
    "remove-schedule": ("Removed {}.", ""),
}
"""By verb, the message if it has changed something, and the one if it has not."""

_OF_MANY = {
    "retry-all": "Retried {jobs} in {target}",
    "forget-all": "Deleted {jobs} from {target}",
    "cancel-all": "Cancelled {jobs} in {target}",
    "cancelling-all": "Asked {jobs} in {target} to stop",
    "terminate-all": "Told the workers to stop {jobs} in {target} now",
    "clear": "Deleted {jobs} from {target}",
}


def notice(verb: str, target: str, count: int) -> str:
    """Empty for an unknown verb."""
    if verb in _OF_ONE:
        return _OF_ONE[verb][not count].format(target)
    if verb not in _OF_MANY:
        return ""
    return f"{partial_notice(verb, target, count)}."


def partial_notice(verb: str, target: str, count: int) -> str:
    """The start of a sentence about a change to many jobs."""
    return _OF_MANY[verb].format(jobs=plural(count, "job"), target=target)

import traceback

import pytest

from queuekit.jobs.exceptions import format_traceback


def fail(error, way):
    if way == "elsewhere":
        raise error
    if way == "from":
        raise error from KeyError(1)
    if way == "deep":
        fail(error, "elsewhere")
    error.add_note("a note")
    raise error


@pytest.mark.parametrize("kind", [ValueError, SyntaxError, NameError, StopIteration])
def test_a_traceback_reads_as_pythons_own_also_when_its_stack_is_known(kind):
    for number, way in enumerate(["plain", "elsewhere", "from", "deep"] * 2):
        with pytest.raises(kind) as caught:
            fail(kind(f"number {number}"), way)
        assert format_traceback(caught.value) == "".join(traceback.format_exception(caught.value))

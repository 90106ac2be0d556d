"""A release of a framework that queuekit cannot follow."""

from textwrap import dedent

import pytest

from tests.transactions.shop import on

CHECKS = """
    import queuekit

    @queuekit.job(name="receipt")
    def receipt(order: int): ...

    def refused(order):
        try:
            receipt.dispatch(order)
        except queuekit.ConfigError as error:
            print(error)
            return True
"""

SQLALCHEMY = """
    import sqlalchemy as sa
    from sqlalchemy import orm

    orm.InstanceState._renamed = orm.InstanceState._modified_event
    del orm.InstanceState._modified_event
    classes = sa.Connection, sa.RootTransaction, sa.NestedTransaction, orm.Session
    before = [dict(vars(each)) for each in classes]

    from checks import receipt, refused

    assert [dict(vars(each)) for each in classes] == before
    assert not refused(1)
    with sa.create_engine("sqlite:///other.db").connect() as connection:
        connection.begin()
        assert refused(2)
        receipt.options(after_commit=False).dispatch(3)
"""

OLD_SQLALCHEMY = """
    import sqlalchemy

    sqlalchemy.__version__ = "1.4.54"
    engine = sqlalchemy.create_engine("sqlite:///other.db")

    from checks import receipt, refused

    assert refused(2)
    for order in (1, 3):
        receipt.options(after_commit=False).dispatch(order)
"""

DJANGO = """
    from checks import receipt, refused
    from django.conf import settings
    from django.db.backends.utils import CursorWrapper
    from django.db.transaction import Atomic

    del CursorWrapper._execute_with_wrappers
    before = dict(vars(Atomic))

    import django.db.backends.base.base

    assert dict(vars(Atomic)) == before
    assert not refused(1)
    settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3"}})
    assert refused(2)
    receipt.options(after_commit=False).dispatch(3)
"""


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (SQLALCHEMY, "it has no InstanceState._modified_event"),
        (OLD_SQLALCHEMY, "SQLAlchemy 1.4.54 (it is too old)"),
        (DJANGO, "it has no CursorWrapper._execute_with_wrappers"),
    ],
    ids=["sqlalchemy", "old-sqlalchemy", "django"],
)
@on("sqlite-bare")
def test_nothing_is_patched_and_a_dispatch_raises_once_it_is_in_use(
    shop, make_project, program, cause
):
    project = make_project(shop.env)
    project.write("checks.py", CHECKS)
    done = project.python(program)
    assert cause in done.stdout
    assert "after_commit=False" in done.stdout
    assert (done.stderr, shop.jobs()) == ("", [1, 3])


def test_doctor_reports_it(make_project):
    project = make_project()
    project.write("checks.py", CHECKS)
    renamed = dedent(SQLALCHEMY).partition("classes =")[0] + "sa.create_engine('sqlite://')\n"
    done = project.python(renamed + "from queuekit.cli import main; main(['doctor'])", check=False)
    assert done.returncode == 1
    assert "cannot follow transactions under SQLAlchemy" in done.stdout

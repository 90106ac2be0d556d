"""What takes a process of its own to show: the order of imports, exits, and workers."""

import pytest

from tests.transactions.shop import anywhere, on

JOBS = """
    import os

    import queuekit

    @queuekit.job(name="receipt")
    def receipt(order: int) -> None:
        print("receipt for", order)

    @queuekit.job
    def split(order: int) -> None:
        from sqlalchemy import create_engine

        with create_engine(os.environ["DATABASE_URL"]).connect() as connection:
            for id, ending in ((order, connection.rollback), (order + 1, connection.commit)):
                connection.exec_driver_sql(f"INSERT INTO orders (id) VALUES ({id})")
                receipt.dispatch(id)
                ending()
"""


@pytest.fixture
def program(shop, make_project):
    project = make_project(shop.env)
    project.write("jobs.py", JOBS)
    return project


@on("sqlite-bare")
def test_queuekit_may_be_imported_first(shop, program):
    program.python("""
        import sys
        from jobs import split
        assert not {"sqlalchemy", "django"} & set(sys.modules)
        split(1)

        import django.conf, django.db.transaction, jobs, sqlalchemy
        assert "queuekit" not in type(sqlalchemy.__spec__.loader).__module__
        django.conf.settings.configure(
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "other.db"}}
        )
        with django.db.transaction.atomic():
            jobs.receipt.dispatch(3)
            django.db.transaction.set_rollback(True)
    """)
    assert shop.jobs() == shop.orders() == [2]


@on("sqlite-same")
def test_queuekit_may_be_imported_inside_a_transaction(shop, program):
    program.python("""
        import os
        from sqlalchemy import create_engine, text
        from sqlalchemy.orm import Session

        with Session(create_engine(os.environ["DATABASE_URL"])) as session, session.begin():
            session.execute(text("INSERT INTO orders (id) VALUES (1)"))
            with session.begin_nested() as savepoint:
                from jobs import receipt
                receipt.dispatch(2)
                savepoint.rollback()
            receipt.dispatch(1)
    """)
    assert shop.jobs() == shop.orders() == [1]


@on("sqlite-bare")
def test_a_transaction_that_may_be_another_thread_s_is_not_guessed_at(shop, program):
    done = program.python("""
        import os, threading
        from sqlalchemy import create_engine, text
        from sqlalchemy.orm import Session

        threading.Thread(target=threading.Event().wait, daemon=True).start()
        with Session(create_engine(os.environ["DATABASE_URL"])) as session, session.begin():
            from jobs import queuekit, receipt
            try:
                receipt.dispatch(1)
            except queuekit.InvalidJob as error:
                print(error)
            session.execute(text("SELECT 1"))
            receipt.dispatch(2)
            session.rollback()
        receipt.dispatch(3)
    """)
    assert "Import queuekit when the program starts" in done.stdout
    assert shop.jobs() == [3]


@on("sqlite-redis")
def test_an_exit_leaves_nothing_in_the_outbox(shop, program):
    program.python("""
        import asyncio, multiprocessing
        from jobs import split

        async def main():
            split(1)

        asyncio.run(main())
        child = multiprocessing.get_context("fork").Process(target=split, args=(3,))
        child.start()
        child.join()
    """)
    assert (shop.jobs(), shop.outbox()) == ([2, 4], 0)


@on("sqlite-redis")
def test_a_handler_s_own_transaction_is_followed(shop, program):
    program.cli("dispatch", "jobs.split", '{"order": 1}')
    done = program.cli("work", "--processes", 1, "--stop-when-empty")
    assert "receipt for 2" in done.stdout
    assert "receipt for 1" not in done.stdout
    assert shop.outbox() == 0


@anywhere
def test_the_default_file_is_refused_beside_an_engine_that_came_later(shop, make_project):
    project = make_project()
    project.write("jobs.py", JOBS)
    done = project.python(
        f"""
        from jobs import receipt
        receipt.dispatch(1)
        from sqlalchemy import create_engine
        create_engine({str(shop.engine.url)!r}).connect().exec_driver_sql("SELECT 1")
        receipt.dispatch(2)
        """,
        check=False,
    )
    assert "ConfigError: DATABASE_URL is not set" in done.stderr

"""Copied into a test's project as `jobs`. Each job moves money, through another kind of session."""

import os
import random
import signal
from contextlib import suppress
from functools import cache

import ledger
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from queuekit import current_job, job

DRIVERS = {
    "postgresql": ("psycopg", "psycopg"),
    "mysql": ("pymysql", "aiomysql"),
    "sqlite": ("pysqlite", "aiosqlite"),
}
transfer = job(max_attempts=None, backoff=0.05)


def url():
    return make_url(os.environ["BANK_URL"])


@cache
def engine(is_async=False):
    family = url().get_backend_name()
    with_driver = url().set(drivername=f"{family}+{DRIVERS[family][is_async]}")
    if is_async:
        return create_async_engine(with_driver)
    # With one connection, creating the table through the pool would wait for ever.
    size = int(os.environ.get("BANK_POOL", 1))
    return create_engine(with_driver, pool_size=size, max_overflow=0)


@cache
def django_connection():
    import django
    from django.conf import settings
    from django.db import connection

    family = url().get_backend_name()
    if family == "mysql":
        import pymysql

        pymysql.version_info = (2, 2, 1, "final", 0)
        pymysql.install_as_MySQLdb()
    database = {"ENGINE": f"django.db.backends.{family.replace('sqlite', 'sqlite3')}"}
    database |= {"NAME": url().database, "USER": url().username, "PASSWORD": url().password or ""}
    settings.configure(DATABASES={"default": database | {"HOST": url().host, "PORT": url().port}})
    django.setup()
    return connection


def changes(source, target, cents):
    """In the order of the accounts, so that transfers do not deadlock."""
    amounts = sorted([(source, -cents), (target, cents)])
    return [f"UPDATE accounts SET cents = cents + {n} WHERE id = {id}" for id, n in amounts]


def die(moment, chosen):
    if moment == chosen and current_job().attempt == 1:
        ledger.record(died=moment)
        os.kill(os.getpid(), signal.SIGKILL)


@transfer
def with_session(source: int, target: int, cents: int, dies: str = ""):
    with Session(engine()) as session, session.begin():
        current_job().complete_in(session)
        for sql in changes(source, target, cents):
            session.execute(text(sql))
        die("before", dies)
    die("after", dies)


@transfer
def swallowing(source: int, target: int, cents: int, dies: str = ""):
    """It writes first, catches everything, and commits regardless."""
    with engine().connect() as connection:
        for sql in changes(source, target, cents):
            connection.execute(text(sql))
        with suppress(BaseException):
            current_job().complete_in(connection)
        die("before", dies)
        connection.commit()
    die("after", dies)


@transfer
async def with_async_session(source: int, target: int, cents: int, dies: str = ""):
    async with AsyncSession(engine(True)) as session, session.begin():
        await current_job().acomplete_in(session)
        for sql in changes(source, target, cents):
            await session.execute(text(sql))
        die("before", dies)
    die("after", dies)


@transfer
def with_django(source: int, target: int, cents: int, dies: str = ""):
    from django.db import transaction

    connection = django_connection()
    with transaction.atomic(), connection.cursor() as cursor:
        for sql in changes(source, target, cents):
            cursor.execute(sql)
        with suppress(BaseException):
            current_job().complete_in(random.choice(["default", connection]))
        die("before", dies)
    die("after", dies)


@transfer
def with_psycopg(source: int, target: int, cents: int, dies: str = ""):
    import psycopg

    with psycopg.connect(os.environ["BANK_URL"], autocommit=True) as db, db.transaction():
        for sql in changes(source, target, cents):
            db.execute(sql)
        with suppress(BaseException):
            current_job().complete_in(db)
        die("before", dies)
    die("after", dies)


@transfer
async def with_async_psycopg(source: int, target: int, cents: int, dies: str = ""):
    import psycopg

    async with await psycopg.AsyncConnection.connect(os.environ["BANK_URL"]) as db:
        await current_job().acomplete_in(db)
        for sql in changes(source, target, cents):
            await db.execute(sql)
        die("before", dies)
    die("after", dies)

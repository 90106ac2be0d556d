"""The loop that applications write for themselves: lock one row, mark it, run it, delete it."""

import json
import os
import time

import pymysql
from sqlalchemy import make_url

from benchmarks.adapters import tally

url = make_url(os.environ["BENCH_URL"])
connection = pymysql.connect(
    **url.translate_connect_args(username="user"),
    autocommit=True,
    init_command="SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
)
cursor = connection.cursor()


def work() -> None:
    while True:
        connection.begin()
        cursor.execute(
            "SELECT id, payload FROM jobs WHERE reserved_at IS NULL"
            " ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED"
        )
        row = cursor.fetchone()
        if row is None:
            connection.commit()
            time.sleep(0.1)
            continue
        job_id, payload = row
        cursor.execute("UPDATE jobs SET reserved_at = NOW() WHERE id = %s", [job_id])
        connection.commit()
        tally.start(json.loads(payload)["number"])
        cursor.execute("DELETE FROM jobs WHERE id = %s", [job_id])


def setup() -> None:
    cursor.execute(
        "CREATE TABLE jobs"
        " (id BIGINT AUTO_INCREMENT PRIMARY KEY, payload TEXT NOT NULL, reserved_at DATETIME)"
    )


def dispatch(number: int) -> None:
    bulk(range(number, number + 1))


def bulk(numbers: range) -> None:
    payloads = [json.dumps({"number": number}) for number in numbers]
    cursor.executemany("INSERT INTO jobs (payload) VALUES (%s)", payloads)


def unfinished() -> int:
    cursor.execute("SELECT count(*) FROM jobs")
    return int(cursor.fetchall()[0][0])

import pytest

SOURCE = """
    import ledger
    from asgiref.sync import sync_to_async
    from django.conf import settings
    from django.db import connections
    from django.db.backends.signals import connection_created
    from queuekit import job

    sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}
    settings.configure(DATABASES={"default": sqlite, "kept": sqlite | {"CONN_MAX_AGE": 600}})
    note = lambda connection, **_: ledger.record(to=connection.alias)
    connection_created.connect(note)

    @job(name="jobs.query")
    def query():
        for each in connections.all():
            each.cursor().execute("SELECT 1")

    @job(name="jobs.aquery")
    async def aquery():
        await sync_to_async(lambda: query())()
"""


@pytest.mark.stores("sqlite")
def test_a_connection_lasts_for_its_conn_max_age(app):
    app.project.write("more.py", SOURCE)
    for name in ("query", "aquery"):
        app.send_many(name, [{}] * 3)
    app.drain()
    assert (len(app.records(to="default")), len(app.records(to="kept"))) == (6, 2)

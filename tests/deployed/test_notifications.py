from contextlib import closing

import pytest


@pytest.mark.stores("redis", "postgres")
def test_jobs_run_when_every_notification_is_dropped(store, make_app):
    if store.kind == "redis":
        rules = "on", ">mute", "~*", "&*", "+@all", "-publish"
        store.server.execute("ACL", "SETUSER", store.prefix, *rules)
        app = make_app(store.env | {"REDIS_URL": store.server.url_for(store.prefix, "mute")})
    else:
        decoy = f"{store.prefix}_decoy"
        store.server.execute(
            f"CREATE SCHEMA {decoy}; CREATE FUNCTION {decoy}.pg_notify(text, text) "
            "RETURNS int LANGUAGE sql AS 'SELECT 0'"
        )
        url = f"{store.server.url}?options=-csearch_path%3D{decoy},pg_catalog"
        app = make_app(store.env | {"DATABASE_URL": url})
    app.worker()
    with closing(app.backend.watch()) as watcher:
        for options in {}, {}, {"queue": "new"}, {"delay": 0.2}:
            app.wait_for(1, id=app.send("quick", options))
            app.wait_until_empty()
        assert watcher.wait(0.01) == set()

-- The output of `queuekit migrate --sql` in format 1. This file never changes.

CREATE TABLE IF NOT EXISTS queuekit_groups (
    id VARCHAR(40) NOT NULL,
    queue VARCHAR(180) NOT NULL,
    state SMALLINT NOT NULL,
    nice SMALLINT NOT NULL,
    at BIGINT NOT NULL,
    lane BIGINT NOT NULL,
    head SMALLINT,
    spec VARCHAR(360) NOT NULL,
    usage TEXT,
    PRIMARY KEY (id, queue)
);

CREATE INDEX IF NOT EXISTS queuekit_groups_line ON queuekit_groups (queue, state, nice, at, id);

CREATE TABLE IF NOT EXISTS queuekit_holders (
    name VARCHAR(32) NOT NULL,
    queue VARCHAR(180) NOT NULL,
    id VARCHAR(64) NOT NULL,
    PRIMARY KEY (name, queue)
);

CREATE TABLE IF NOT EXISTS queuekit_jobs (
    id VARCHAR(64) NOT NULL,
    queue VARCHAR(180) NOT NULL,
    state SMALLINT DEFAULT 0 NOT NULL,
    lane BIGINT DEFAULT 0 NOT NULL,
    nice SMALLINT DEFAULT 0 NOT NULL,
    at BIGINT NOT NULL,
    ready_at BIGINT NOT NULL,
    priority SMALLINT DEFAULT 0 NOT NULL,
    size INTEGER DEFAULT 0 NOT NULL,
    home BIGINT DEFAULT 0 NOT NULL,
    holds SMALLINT DEFAULT 0 NOT NULL,
    token VARCHAR(40),
    attempts INTEGER,
    crashes INTEGER,
    name VARCHAR(255) NOT NULL,
    traits VARCHAR(400),
    headers TEXT,
    error TEXT,
    notes TEXT,
    payload BLOB NOT NULL,
    PRIMARY KEY (id, queue)
);

CREATE INDEX IF NOT EXISTS queuekit_jobs_line ON queuekit_jobs (lane, queue, state, nice, at, id);

CREATE TABLE IF NOT EXISTS queuekit_records (
    kind VARCHAR(180) NOT NULL,
    name VARCHAR(180) NOT NULL,
    written_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (kind, name)
);

CREATE INDEX IF NOT EXISTS queuekit_records_expiry ON queuekit_records (expires_at);

INSERT INTO queuekit_records VALUES ('@format', 'version', 0, 1000000000000000000, CAST('1' AS BLOB));

-- The output of `queuekit migrate --sql` in format 1. This file never changes.

CREATE SCHEMA IF NOT EXISTS queuekit;

CREATE TABLE IF NOT EXISTS queuekit.groups (
    id VARCHAR(40) COLLATE "C" NOT NULL,
    queue VARCHAR(180) COLLATE "C" NOT NULL,
    state SMALLINT NOT NULL,
    nice SMALLINT NOT NULL,
    at BIGINT NOT NULL,
    lane BIGINT NOT NULL,
    head SMALLINT,
    spec VARCHAR(360) NOT NULL,
    usage TEXT,
    PRIMARY KEY (id, queue)
);

CREATE INDEX IF NOT EXISTS groups_line ON queuekit.groups (queue COLLATE "POSIX", state, nice, at, id);

CREATE TABLE IF NOT EXISTS queuekit.holders (
    name VARCHAR(32) COLLATE "C" NOT NULL,
    queue VARCHAR(180) COLLATE "C" NOT NULL,
    id VARCHAR(64) COLLATE "C" NOT NULL,
    PRIMARY KEY (name, queue)
);

CREATE TABLE IF NOT EXISTS queuekit.jobs (
    id VARCHAR(64) COLLATE "C" NOT NULL,
    queue VARCHAR(180) COLLATE "C" NOT NULL,
    state SMALLINT DEFAULT 0 NOT NULL,
    lane BIGINT DEFAULT 0 NOT NULL,
    nice SMALLINT DEFAULT 0 NOT NULL,
    at BIGINT NOT NULL,
    ready_at BIGINT NOT NULL,
    priority SMALLINT DEFAULT 0 NOT NULL,
    size INTEGER DEFAULT 0 NOT NULL,
    home BIGINT DEFAULT 0 NOT NULL,
    holds SMALLINT DEFAULT 0 NOT NULL,
    token VARCHAR(40) COLLATE "C",
    attempts INTEGER,
    crashes INTEGER,
    name VARCHAR(255) NOT NULL,
    traits VARCHAR(400),
    headers TEXT,
    error TEXT,
    notes TEXT,
    payload BYTEA NOT NULL,
    PRIMARY KEY (id, queue)
);

CREATE INDEX IF NOT EXISTS jobs_line ON queuekit.jobs (lane, queue COLLATE "POSIX", state, nice, at, id);

CREATE TABLE IF NOT EXISTS queuekit.records (
    kind VARCHAR(180) COLLATE "C" NOT NULL,
    name VARCHAR(180) COLLATE "C" NOT NULL,
    written_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    value BYTEA NOT NULL,
    PRIMARY KEY (kind, name)
);

CREATE INDEX IF NOT EXISTS records_expiry ON queuekit.records (expires_at);

ALTER TABLE queuekit.groups SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

ALTER TABLE queuekit.holders SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

ALTER TABLE queuekit.jobs SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

ALTER TABLE queuekit.records SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

ALTER INDEX queuekit.jobs_pkey SET (fillfactor = 45);

INSERT INTO queuekit.records VALUES ('@format', 'version', 0, 1000000000000000000, '1');

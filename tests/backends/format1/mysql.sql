-- The output of `queuekit migrate --sql` in format 1. This file never changes.

CREATE TABLE IF NOT EXISTS queuekit_groups (
    id VARCHAR(40) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    queue VARCHAR(180) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    state SMALLINT NOT NULL,
    nice SMALLINT NOT NULL,
    at BIGINT NOT NULL,
    lane BIGINT NOT NULL,
    head SMALLINT,
    spec VARCHAR(360) NOT NULL,
    `usage` LONGTEXT,
    PRIMARY KEY (id, queue)
)ENGINE=InnoDB CHARSET=utf8mb4;

CREATE INDEX queuekit_groups_line ON queuekit_groups (queue, state, nice, at, id);

CREATE TABLE IF NOT EXISTS queuekit_holders (
    name VARCHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    queue VARCHAR(180) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    id VARCHAR(64) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    PRIMARY KEY (name, queue)
)ENGINE=InnoDB CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS queuekit_jobs (
    id VARCHAR(64) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    queue VARCHAR(180) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    state SMALLINT NOT NULL DEFAULT 0,
    lane BIGINT NOT NULL DEFAULT 0,
    nice SMALLINT NOT NULL DEFAULT 0,
    at BIGINT NOT NULL,
    ready_at BIGINT NOT NULL,
    priority SMALLINT NOT NULL DEFAULT 0,
    size INTEGER NOT NULL DEFAULT 0,
    home BIGINT NOT NULL DEFAULT 0,
    holds SMALLINT NOT NULL DEFAULT 0,
    token VARCHAR(40) CHARACTER SET ascii COLLATE ascii_bin,
    attempts INTEGER,
    crashes INTEGER,
    name VARCHAR(255) NOT NULL,
    traits VARCHAR(400),
    headers LONGTEXT,
    error TEXT,
    notes LONGTEXT,
    payload LONGBLOB NOT NULL,
    PRIMARY KEY (id, queue)
)ENGINE=InnoDB CHARSET=utf8mb4;

CREATE INDEX queuekit_jobs_line ON queuekit_jobs (lane, queue, state, nice, at, id);

CREATE TABLE IF NOT EXISTS queuekit_records (
    kind VARBINARY(180) NOT NULL,
    name VARBINARY(180) NOT NULL,
    written_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    value LONGBLOB NOT NULL,
    PRIMARY KEY (kind, name)
)ENGINE=InnoDB CHARSET=utf8mb4;

CREATE INDEX queuekit_records_expiry ON queuekit_records (expires_at);

INSERT INTO queuekit_records VALUES ('@format', 'version', 0, 1000000000000000000, '1');

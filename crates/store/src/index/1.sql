-- `origin` is the hash of a ledger's first line. It tells the state folders apart that share a database.
CREATE TABLE doorward_ledger (origin TEXT NOT NULL, seq BIGINT NOT NULL, line TEXT NOT NULL, PRIMARY KEY (origin, seq));

-- How far each record has been read, and what its file looked like then.
CREATE TABLE doorward_runs (
    run TEXT PRIMARY KEY, origin TEXT NOT NULL, lines BIGINT NOT NULL, bytes BIGINT NOT NULL,
    head TEXT NOT NULL, stamp TEXT NOT NULL
);

CREATE TABLE doorward_labels (run TEXT NOT NULL, child TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL);
CREATE INDEX doorward_labels_by_run ON doorward_labels (run);

CREATE TABLE doorward_lines (
    run TEXT NOT NULL, seq BIGINT NOT NULL, time TEXT NOT NULL, kind TEXT NOT NULL, child TEXT NOT NULL,
    host TEXT NOT NULL, verdict TEXT NOT NULL, reason TEXT NOT NULL, prev TEXT NOT NULL, line TEXT NOT NULL,
    PRIMARY KEY (run, seq)
);
CREATE INDEX doorward_lines_by_time ON doorward_lines (time);
CREATE INDEX doorward_lines_by_host ON doorward_lines (host, time);

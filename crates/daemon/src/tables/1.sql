-- What all nodes have in common: `data key`, `signing key`, `authority` (all encrypted) and `halts`.
CREATE TABLE doorward_fleet (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- It grows with every change that nodes must hear of.
CREATE TABLE doorward_revision (revision BIGINT NOT NULL);
INSERT INTO doorward_revision VALUES (0);

-- `token` is a hash and `terms` are encrypted. Times are milliseconds since 1970.
CREATE TABLE doorward_served (
    run TEXT PRIMARY KEY, name TEXT NOT NULL, life TEXT NOT NULL, revision BIGINT NOT NULL, token TEXT NOT NULL,
    started BIGINT NOT NULL, sealer TEXT NOT NULL, seal TEXT NOT NULL, terms TEXT NOT NULL,
    expires BIGINT NOT NULL, idles BIGINT NOT NULL
);
CREATE UNIQUE INDEX doorward_served_once ON doorward_served (name) WHERE life <> 'deleted';
CREATE INDEX doorward_served_by_name ON doorward_served (name, started);
CREATE INDEX doorward_served_by_revision ON doorward_served (revision);
CREATE INDEX doorward_served_by_expiry ON doorward_served (life, expires);
CREATE INDEX doorward_served_by_idling ON doorward_served (life, idles);

-- A chain is listed before anything passes under it, and `closed` once it is sealed and in the index.
CREATE TABLE doorward_chains (
    chain TEXT PRIMARY KEY, run TEXT NOT NULL, node TEXT NOT NULL, began BIGINT NOT NULL, closed BIGINT NOT NULL
);
CREATE INDEX doorward_chains_by_run ON doorward_chains (run);

-- `beat` is by the database's clock.
CREATE TABLE doorward_nodes (node TEXT PRIMARY KEY, beat BIGINT NOT NULL, revision BIGINT NOT NULL);

-- Both texts are encrypted: a question shows the start of a request's body.
CREATE TABLE doorward_questions (id TEXT PRIMARY KEY, node TEXT NOT NULL, question TEXT NOT NULL, answer TEXT NOT NULL);

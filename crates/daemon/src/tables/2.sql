-- Times are milliseconds since 1970, and `labels` are JSON.
CREATE TABLE doorward_tokens (
    name TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE, role TEXT NOT NULL, labels TEXT NOT NULL,
    created BIGINT NOT NULL, expires BIGINT NOT NULL
);

-- What a command has done in the database, until a node has put it into its chain.
CREATE TABLE doorward_unrecorded (revision BIGINT PRIMARY KEY, line TEXT NOT NULL);

-- What a run has done on one start of one node. `granted` is its share of `limits.upload`, and `report` is encrypted.
CREATE TABLE doorward_shares (
    run TEXT NOT NULL, node TEXT NOT NULL, changed BIGINT NOT NULL, granted BIGINT NOT NULL, used BIGINT NOT NULL,
    wants BIGINT NOT NULL, spent TEXT NOT NULL, report TEXT NOT NULL, PRIMARY KEY (run, node)
);
CREATE INDEX doorward_shares_by_change ON doorward_shares (changed);

-- How far each chain of the index is in the two tables below, and when it last grew.
CREATE TABLE doorward_followed (
    chain TEXT PRIMARY KEY, lines BIGINT NOT NULL, node TEXT NOT NULL, name TEXT NOT NULL, seen BIGINT NOT NULL,
    reader TEXT NOT NULL
);

-- The one order of all lines. A row is some lines of one chain, and `ends` counts all lines up to its last.
CREATE TABLE doorward_feed (
    ends BIGINT PRIMARY KEY, chain TEXT NOT NULL, first BIGINT NOT NULL, lines BIGINT NOT NULL, labels TEXT NOT NULL
);
CREATE INDEX doorward_feed_by_chain ON doorward_feed (chain);

-- `digest` is that of the host, the model and the labels. `cost` is in billionths of a dollar.
CREATE TABLE doorward_usage (
    chain TEXT NOT NULL, minute TEXT NOT NULL, digest TEXT NOT NULL,
    name TEXT NOT NULL, host TEXT NOT NULL, model TEXT NOT NULL, labels TEXT NOT NULL,
    calls BIGINT NOT NULL, input_tokens BIGINT NOT NULL, cache_read_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL, unpriced_calls BIGINT NOT NULL,
    estimated_calls BIGINT NOT NULL, subscription_calls BIGINT NOT NULL,
    cost BIGINT NOT NULL, sent BIGINT NOT NULL, received BIGINT NOT NULL,
    PRIMARY KEY (chain, minute, digest)
);
CREATE INDEX doorward_usage_by_minute ON doorward_usage (minute);
CREATE INDEX doorward_usage_by_host ON doorward_usage (host, minute);

-- When retention first saw it sealed.
ALTER TABLE doorward_served ADD COLUMN ended BIGINT NOT NULL DEFAULT 0;

-- How many each run has open there, as JSON.
ALTER TABLE doorward_nodes ADD COLUMN connections TEXT NOT NULL DEFAULT '{}';

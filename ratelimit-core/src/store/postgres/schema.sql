CREATE TABLE IF NOT EXISTS ratelimit_counters (
    key bytea PRIMARY KEY,
    state bytea NOT NULL,
    -- Microseconds since 1970. It has no index, which would make every charge rewrite both.
    expires_at bigint NOT NULL
) WITH (fillfactor = 70);

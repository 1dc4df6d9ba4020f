-- Locks and reads a row for each key, in key order so that instances cannot deadlock. `now()` would
-- be the time before the wait for the locks.
INSERT INTO ratelimit_counters AS counter (key, state, expires_at)
SELECT key, '', 0 FROM unnest($1) AS key ORDER BY key
ON CONFLICT (key) DO UPDATE SET expires_at = counter.expires_at
RETURNING key, state, clock_timestamp()

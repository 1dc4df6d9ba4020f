-- Locks a row for each key, in key order so that instances cannot deadlock. A conflicting row is
-- locked even though the condition leaves it unwritten.
INSERT INTO ratelimit_counters (key, state, expires_at)
SELECT key, '', 0 FROM unnest($1) AS key ORDER BY key
ON CONFLICT (key) DO UPDATE SET expires_at = 0 WHERE false

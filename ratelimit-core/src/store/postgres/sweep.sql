-- Deletes the expired rows among the next 1,000 after the key $1, and returns the last key seen.
-- $2 is the time, or null for the server's.
WITH page AS MATERIALIZED (
    SELECT key, expires_at FROM ratelimit_counters WHERE key > $1 ORDER BY key LIMIT 1000
), clock AS (
    SELECT coalesce($2, (extract(epoch FROM now()) * 1000000)::bigint) AS time
), expired AS (
    SELECT key FROM ratelimit_counters
    WHERE key = ANY (ARRAY(SELECT key FROM page WHERE expires_at <= (SELECT time FROM clock)))
        AND expires_at <= (SELECT time FROM clock)
    FOR UPDATE SKIP LOCKED
), deleted AS (
    DELETE FROM ratelimit_counters WHERE key = ANY (ARRAY(SELECT key FROM expired))
)
SELECT key FROM page ORDER BY key DESC LIMIT 1

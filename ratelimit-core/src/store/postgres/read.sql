-- `now()` would be the time before the wait for the locks.
SELECT key, state, (SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint)
FROM ratelimit_counters WHERE key = ANY($1)

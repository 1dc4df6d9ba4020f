UPDATE ratelimit_counters AS counter SET state = changed.state, expires_at = changed.expires_at
FROM unnest($1, $2, $3) AS changed (key, state, expires_at)
WHERE counter.key = changed.key

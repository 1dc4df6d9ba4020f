-- Every row is there and locked. An upsert goes straight to the index, where an `UPDATE` would plan a
-- join each time, and pick a scan while statistics lag behind a table that fills within seconds.
INSERT INTO ratelimit_counters (key, state, expires_at) SELECT * FROM unnest($1, $2, $3)
ON CONFLICT (key) DO UPDATE SET state = excluded.state, expires_at = excluded.expires_at

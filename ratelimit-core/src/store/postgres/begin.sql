-- Each statement must see what was committed while the one before it waited for a lock.
BEGIN ISOLATION LEVEL READ COMMITTED;
-- An instance that freezes or vanishes mid-transaction must not keep its rows locked.
SET LOCAL idle_in_transaction_session_timeout = '2s';
SET LOCAL lock_timeout = '2s';
-- Statistics lag behind a table that fills within seconds, and would pick a scan for each batch.
SET LOCAL enable_seqscan = off;

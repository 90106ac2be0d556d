-- One step of a scan of the dormant queues. Runs on the shared hash tag.
--
-- ARGV[2]  the cursor, which is '0' at the start
-- Returns  {the next cursor or '0', the names in turn with their summaries}

return call('HSCAN', base .. 'dormant', ARGV[2], 'COUNT', BATCH)

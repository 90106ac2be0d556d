-- Runs on the shared hash tag.
--
-- Returns  {the store's format or 0, the queues}

return {tonumber(call('HGET', meta, 'format') or 0), call('SMEMBERS', base .. 'queues')}

-- Runs on the shared hash tag, and is the first script that a client sends.
--
-- Returns  {the store's format or 0 if it is empty, the listed main queues, the version of the
--          dormant ones, now}

-- The scripts build keys from numbers. From Lua 5.3 on, 4 / 2 is written "2.0", so they would
-- silently ignore delays, priorities and unique keys.
if (4 / 2) .. '' ~= '2' then return redis.error_reply('ERR NEWER_LUA') end

local queues, leaving = call('SMEMBERS', base .. 'queues'), call('HGETALL', base .. 'leaving')
for i = 1, #leaving, 2 do queues[#queues + 1] = leaving[i] end
return {stored_format(), queues, call('HGET', KEYS[1], 'dormant_version') or '', now}

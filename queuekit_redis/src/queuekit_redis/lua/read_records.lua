-- Runs on the shared hash tag.
--
-- ARGV[2]  the kind
-- Returns  {key, value, age} for each record that has not expired

local found = {}
for i, key in ipairs(call('ZRANGEBYSCORE', base .. 'ends:' .. ARGV[2], now + 1, '+inf')) do
  local written, value = string.match(call('HGET', base .. 'records:' .. ARGV[2], key), '^(%d+) (.*)')
  found[i] = {key, value, now - written}
end
return found

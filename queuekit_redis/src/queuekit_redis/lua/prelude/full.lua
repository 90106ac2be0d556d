-- Whether Redis is at its maxmemory. It answers only before the script's first write.
local function is_full()
  local reply = redis.pcall('ZADD', KEYS[2], 'XX', '0', '') -- This never adds anything.
  return type(reply) == 'table' and string.find(reply.err, 'OOM', 1, true) ~= nil
end

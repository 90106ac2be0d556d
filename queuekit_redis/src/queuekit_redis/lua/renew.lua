-- Moves the deadlines of leases.
--
-- ARGV[2..3] the length of the lease; JSON: ids by token
-- Returns    the ids whose token is stale

run_even_if_full()
local stale = {}
for token, ids in pairs(cjson.decode(ARGV[3])) do
  local held = false
  for i, place in ipairs(call('ZMSCORE', base .. 'lease:' .. token, unpack(ids))) do
    if place then held = true else stale[#stale + 1] = ids[i] end
  end
  if held then call('ZADD', base .. 'leases', now + ARGV[2], token) end
end
return stale

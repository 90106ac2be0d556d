-- Set or delete a record, and drop some that have expired. Runs on the shared hash tag.
--
-- ARGV[2..5] the kind, the key, the value, its lifetime (0 deletes, '' is for ever)

run_even_if_full()
local records, ends = base .. 'records:' .. ARGV[2], base .. 'ends:' .. ARGV[2]
call('HSET', records, ARGV[3], digits(now) .. ' ' .. ARGV[4])
call('ZADD', ends, ARGV[5] == '' and '+inf' or now + ARGV[5], ARGV[3])

local expired = call('ZREVRANGEBYSCORE', ends, now, '-inf', 'LIMIT', 0, BATCH)
if #expired > 0 then
  call('HDEL', records, unpack(expired))
  call('ZREM', ends, unpack(expired))
end

-- Deletes some of a main queue's expired results.
--
-- Returns  {how many, 1 if there may be more}

local ids = call('ZRANGEBYSCORE', result_ends, '-inf', now, 'LIMIT', 0, BATCH)
local count, room = 0, 64 * 2 ^ 20 -- Freeing memory takes time too.
while ids[count + 1] and room > 0 do
  count = count + 1
  room = room - call('HSTRLEN', results, ids[count])
end
if count > 0 then
  call('HDEL', results, unpack(ids, 1, count))
  call('ZREMRANGEBYRANK', result_ends, 0, count - 1)
end
return {count, (count == BATCH or count < #ids) and 1 or 0}

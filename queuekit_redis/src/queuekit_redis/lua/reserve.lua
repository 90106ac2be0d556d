-- Take expired leases back, promote due jobs, and lease the first ready ones.
--
-- ARGV[2..5] the most jobs, the most bytes, the token, the length of the lease
-- Returns    {time to wait, ids, records, marks}; marks is empty if no job has one

if is_paused() then return {-1, {}, {}, {}} end
run_even_if_full()
local limit, room, token = tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]

local returned = 0
for _, expired in ipairs(call('ZRANGEBYSCORE', leases, '-inf', now, 'LIMIT', 0, BATCH)) do
  returned = returned + take_back(expired, true)
  if returned >= BATCH then break end
end

local due = call('ZRANGEBYSCORE', delayed, '-inf', now, 'WITHSCORES', 'LIMIT', 0, BATCH)
for i = 1, #due, 2 do make_ready(due[i], mark_of(due[i]), due[i + 1]) end
if #due > 0 then call('ZREMRANGEBYRANK', delayed, 0, #due / 2 - 1) end

local lease, marked = base .. 'lease:' .. token, call('EXISTS', marks) == 1
local ids, found, taken = {}, {}, 0

local function take(line)
  local key = base .. 'ready:' .. line
  local first = call('ZRANGE', key, 0, limit - taken - 1)
  local count = #first
  if marked and count > 0 then
    for i, mark in ipairs(call('HMGET', marks, unpack(first))) do
      found[taken + i] = mark
      room = room - (mark and cjson.decode(mark).size or 0)
      if room <= 0 then count = i break end
    end
  end
  if taken == 0 then
    call('ZRANGESTORE', lease, key, 0, count - 1)
  else
    local scored = call('ZRANGE', key, 0, count - 1, 'WITHSCORES')
    for i = 1, #scored, 2 do call('ZADD', lease, scored[i + 1], scored[i]) end
  end
  for i = 1, count do ids[taken + i] = first[i] end
  taken = taken + count
  call('ZREMRANGEBYRANK', key, 0, count - 1)
  if call('EXISTS', key) == 0 then call('ZREM', lines, line) end
end

while taken < limit and room > 0 do
  local line = call('ZRANGE', lines, 0, 0)[1]
  if not line then break end
  take(line)
end

if taken == 0 then return {time_to_wait(), {}, {}, {}} end
call('ZADD', leases, now + ARGV[5], token)
return {time_to_wait(), ids, call('HMGET', jobs, unpack(ids)), found}

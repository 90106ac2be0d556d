-- For the scripts that look at jobs by state.

-- The runs of sorted sets that make up a state. Each is {key, first rank, count, deadline},
-- where the deadline of a lease stands in for the scores of its jobs. Groups' lines are left out,
-- since there may be very many.
local function runs_of(state)
  local runs = {}
  local function whole(key, deadline)
    runs[#runs + 1] = {key, 0, call('ZCARD', key), deadline}
  end
  local function leased(from, to)
    local tokens = call('ZRANGEBYSCORE', leases, from, to, 'WITHSCORES')
    for i = 1, #tokens, 2 do whole(base .. 'lease:' .. tokens[i], tokens[i + 1]) end
  end
  local due = call('ZCOUNT', delayed, '-inf', now)
  if state == 'ready' then
    leased('-inf', now)
    for _, line in ipairs(call('ZRANGE', lines, 0, -1)) do whole(base .. 'ready:' .. line) end
    runs[#runs + 1] = {delayed, 0, due}
  elseif state == 'delayed' then
    runs[1] = {delayed, due, call('ZCARD', delayed) - due}
  elseif state == 'running' then
    leased(now + 1, '+inf')
  else
    whole(failed)
  end
  return runs
end

-- A stored job's state, time and sorted set, and its token if it has one.
local function locate(id, mark)
  local line = base .. 'ready:' .. line_of(mark)
  local time = call('ZSCORE', line, id)
  if time then return 'ready', time, line end
  time = call('ZSCORE', failed, id)
  if time then return 'failed', time, failed end
  time = call('ZSCORE', delayed, id)
  if time then return tonumber(time) <= now and 'ready' or 'delayed', time, delayed end
  local tokens = call('ZRANGE', leases, 0, -1, 'WITHSCORES')
  for i = 1, #tokens, 2 do
    local lease = base .. 'lease:' .. tokens[i]
    if call('ZSCORE', lease, id) then
      time = tokens[i + 1]
      return tonumber(time) <= now and 'ready' or 'running', time, lease, tokens[i]
    end
  end
end

local function describe(id, state, time)
  local mark = call('HGET', marks, id)
  local key = mark and cjson.decode(mark).key
  local holds = key and call('HGET', holders, string.sub(key, 2)) == id
  return {id, state, time, call('HGET', jobs, id), mark, holds and 1 or 0}
end

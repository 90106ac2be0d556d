-- Returns  {ready, delayed, running, failed, the age of the oldest ready job or -1}.
--          Only the first thousand groups are searched for that job.

local result, oldest = {}, math.huge
for i, state in ipairs({'ready', 'delayed', 'running', 'failed'}) do
  result[i] = 0
  for _, run in ipairs(runs_of(state)) do
    result[i] = result[i] + run[3]
    if state == 'ready' and run[3] > 0 then
      oldest = math.min(oldest, tonumber(run[4]) or first_score(run[1]))
    end
  end
end
result[1] = result[1] + tonumber(call('HGET', meta, 'grouped') or 0)
for _, line in ipairs(call('ZRANGE', turns, 0, BATCH - 1)) do
  oldest = math.min(oldest, first_score(base .. 'ready:' .. line))
end
result[5] = oldest == math.huge and -1 or math.max(now - oldest, 0)
return result

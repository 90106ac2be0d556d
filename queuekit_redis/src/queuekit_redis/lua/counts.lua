-- Returns  for the main queue, and for its side queue if that is in use: {ready, delayed, running,
--          failed, waiting, the age of the oldest ready job or -1}. Only the first thousand groups
--          are searched for that job.

return read_both(function()
  if not exists(jobs) then return {0, 0, 0, 0, 0, -1} end
  local counts, oldest = {}, math.huge
  for i, state in ipairs({'ready', 'delayed', 'running', 'failed', 'waiting'}) do
    counts[i] = 0
    for _, range in ipairs(ranges_of(state)) do
      counts[i] = counts[i] + range.count
      if state == 'ready' and range.count > 0 then
        oldest = math.min(oldest, tonumber(range.time) or first_score(range.key))
      end
    end
  end
  counts[1] = counts[1] + tonumber(call('HGET', meta, 'grouped') or 0)
  for _, line in ipairs(call('ZRANGE', turns, 0, BATCH - 1)) do
    oldest = math.min(oldest, first_score(base .. 'ready:' .. line))
  end
  counts[6] = oldest == math.huge and -1 or math.max(now - oldest, 0)
  return counts
end)

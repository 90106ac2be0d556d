-- Estimates the memory that a main queue and its side queue take, from samples.
--
-- Returns  {bytes of jobs and their signals, bytes of results, the number of results}. The bytes
--          are -1 if the server does not tell.

local function usage(keys)
  local bytes = 0
  for _, key in ipairs(keys) do
    local used = redis.pcall('MEMORY', 'USAGE', key, 'SAMPLES', 500)
    if type(used) == 'table' then return -1 end
    bytes = bytes + (used or 0)
  end
  return bytes
end

-- There may be very many lines, and jobs with several signals. So those are not measured by key.
local ENTRY_BYTES = 120

local function usage_of_jobs()
  local bytes, count = usage({jobs, marks, attempts, heads, holders, groups, waits, signals}), call('HLEN', jobs)
  if bytes < 0 then return bytes end
  local _, ids, summaries = page_of_hash(signals, '0', math.huge)
  for _, summary in ipairs(summaries) do
    summary = cmsgpack.unpack(summary)
    bytes = bytes + (summary.bytes + 2 * ENTRY_BYTES * summary.others) * call('HLEN', signals) / #ids
  end
  return bytes + count * ENTRY_BYTES
end

local both = read_both(usage_of_jobs)
return {both[1] + math.max(both[2] or 0, 0), usage({results, result_ends}), call('ZCARD', result_ends)}

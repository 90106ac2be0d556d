-- The kept results, which are under the main queue.

local results, result_ends = main .. 'results', main .. 'result_ends'

-- For each of up to BATCH ids: how much longer its result is kept, or false if it has none.
local function lifetimes_of(ids)
  local lifetimes = ids[1] and call('ZMSCORE', result_ends, unpack(ids)) or {}
  for i, ends in ipairs(lifetimes) do lifetimes[i] = ends and ends - now > 0 and ends - now end
  return lifetimes
end

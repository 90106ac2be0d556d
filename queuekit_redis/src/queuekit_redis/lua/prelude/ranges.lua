-- For the scripts that look at jobs by state.
--
-- A range is a part of a sorted set: {key, first rank, count}. A lease's range also has the `time`
-- at which it ends, which is reported in place of its jobs' scores.

local function whole(key, time)
  return {key = key, first = 0, count = call('ZCARD', key), time = time}
end

-- The ranges of a state that are outside the lines and the leases.
local function ranges_by_time(state)
  local ranges = {}
  for _, set in ipairs(sets_by_time()) do
    local range = (set.past == state or set.future == state) and whole(set.key)
    if range and range.count > 0 then
      local past = call('ZCOUNT', set.key, '-inf', now)
      if set.future ~= state then range.count = past end
      if set.past ~= state then range.first, range.count = past, range.count - past end
      ranges[#ranges + 1] = range
    end
  end
  return ranges
end

-- All the ranges of a state, except for the groups' lines, of which there may be very many.
local function ranges_of(state)
  local ranges = {}
  if state == 'ready' or state == 'running' then
    local from, to = now + 1, '+inf'
    if state == 'ready' then from, to = '-inf', now end
    local tokens = call('ZRANGEBYSCORE', leases, from, to, 'WITHSCORES')
    for i = 1, #tokens, 2 do ranges[#ranges + 1] = whole(base .. 'lease:' .. tokens[i], tokens[i + 1]) end
  end
  for _, line in ipairs(state == 'ready' and call('ZRANGE', lines, 0, -1) or {}) do
    ranges[#ranges + 1] = whole(base .. 'ready:' .. line)
  end
  for _, range in ipairs(ranges_by_time(state)) do ranges[#ranges + 1] = range end
  return ranges
end

-- A list of {id, score}: up to `count` of a range's entries, after the first `skip`.
local function entries_of(range, skip, count)
  local entries, first = {}, range.first + skip
  count = math.min(count, range.count - skip)
  local reply = count > 0 and call('ZRANGE', range.key, first, first + count - 1, 'WITHSCORES') or {}
  for i = 1, #reply / 2 do entries[i] = {reply[2 * i - 1], reply[2 * i]} end
  return entries
end

-- Whether entry `a` comes before `b` in a sorted set. Lua's `<` would compare ids by the locale.
local function precedes(a, b)
  if a[2] ~= b[2] then return tonumber(a[2]) < tonumber(b[2]) end
  for i = 1, #b[1] do
    local x, y = string.byte(a[1], i) or -1, string.byte(b[1], i)
    if x ~= y then return x < y end
  end
  return false
end

local function merge(a, b)
  local merged, i, j = {}, 1, 1
  while a[i] or b[j] do
    if not b[j] or a[i] and precedes(a[i], b[j]) then
      merged[#merged + 1], i = a[i], i + 1
    else
      merged[#merged + 1], j = b[j], j + 1
    end
  end
  return merged
end

-- The least number from `low` up to `high` for which `test` is false, or else `high`.
local function bisect(low, high, test)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if test(middle) then low = middle + 1 else high = middle end
  end
  return low
end

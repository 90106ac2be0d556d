-- A page of the jobs in one state.
--
-- ARGV[2..5] the state, the offset, the most jobs, the most bytes
-- ARGV[6]    0, or the rank in `turns` from which the offset counts
-- Returns    {descriptions}, or {{}, offset, rank} to call again with, after skipping many groups

local state, skip, limit, room = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local first_rank, page = tonumber(ARGV[6]), {}

local function report(entries, time)
  for _, entry in ipairs(entries) do
    if #page >= limit or room <= 0 then return end
    local job, bytes = describe(entry[1], state, time or entry[2])
    page[#page + 1], room = job, room - bytes
  end
end

local function read(range)
  if room > 0 then report(entries_of(range, skip, limit - #page), range.time) end
  skip = math.max(skip - range.count, 0)
end

-- Reads two ranges as if they were one sorted set.
local function read_merged(a, b)
  if skip >= a.count + b.count then return end
  local from_a = bisect(math.max(skip - b.count, 0), math.min(skip, a.count), function(n)
    return precedes(entries_of(a, n, 1)[1], entries_of(b, skip - n - 1, 1)[1])
  end)
  report(merge(entries_of(a, from_a, limit), entries_of(b, skip - from_a, limit)))
end

local ranges = first_rank == 0 and ranges_of(state) or {}
if state == 'failed' and ranges[2] then
  read_merged(ranges[1], ranges[2])
else
  for _, range in ipairs(ranges) do read(range) end
end
for rank = first_rank, state == 'ready' and call('ZCARD', turns) - 1 or -1 do
  if #page >= limit or room <= 0 then break end
  if #page == 0 and rank >= first_rank + BATCH then return {page, skip, rank} end
  read(whole(base .. 'ready:' .. call('ZRANGE', turns, rank, rank)[1]))
end
return {page}

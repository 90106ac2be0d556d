-- One step of a search through the jobs in one state, from the greatest time down.
--
-- ARGV[2..4] the state, the most jobs, the most bytes
-- ARGV[5]    JSON: where to go on from, as `Position` in inspection.py describes it
-- ARGV[6..]  a part of the name, and then parts of the payload
-- Returns    {descriptions, the next position}, without the position at the end

local state, limit, room, at = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), cjson.decode(ARGV[5])
local filtered = ARGV[6] ~= '' or ARGV[7]
local jobs_left, sets_left, bytes_left = filtered and BATCH or limit, BATCH / 2, 2 * room
local FEW_SETS = 128
local page = {}

local function matches(record)
  local name_ends = string.find(record, '\n', 1, true) or 1
  if not string.find(string.sub(record, 1, name_ends - 1), ARGV[6], 1, true) then return false end
  for i = 7, #ARGV do
    if not string.find(record, ARGV[i], name_ends, true) then return false end
  end
  return true
end

local function examine(entry, time)
  local record = call('HGET', jobs, entry[1]) or ''
  jobs_left, bytes_left = jobs_left - 1, bytes_left - #record
  if matches(record) then
    local job, bytes = describe(entry[1], state, time or entry[2], false, record)
    page[#page + 1], room = job, room - bytes
  end
  at.last = entry
end

-- How many of a range's entries come before the last one that was examined, which may be gone.
local function count_unread(range)
  if not at.last then return range.count end
  return bisect(0, range.count, function(n) return precedes(entries_of(range, n, 1)[1], at.last) end)
end

-- Reads ranges as if they were one sorted set. Returns true once it has reached their end.
local function read(ranges, time)
  if sets_left <= 0 then return false end
  sets_left = sets_left - 1
  local entries, more = {}, false
  for _, range in ipairs(ranges) do
    local unread = count_unread(range)
    local count = math.min(unread, jobs_left)
    entries, more = merge(entries, entries_of(range, unread - count, count)), more or count < unread
  end
  for i = #entries, 1, -1 do
    if #page >= limit or jobs_left <= 0 or room <= 0 or bytes_left <= 0 then return false end
    examine(entries[i], time)
  end
  if not more then at.last = nil end
  return not more
end

-- Calls `read_set` for each member of `index`, and returns true once all have been read. Their
-- scores change all the time, so a few members are taken by name, and many as ZSCAN gives them.
local function read_each(index, read_set)
  local function visit(name)
    if name ~= at.set then at.set, at.last = name, nil end
    return read_set(name)
  end

  if not at.step and call('ZCARD', index) <= FEW_SETS then
    local names, from = call('ZRANGE', index, 0, -1), at.set
    table.sort(names)
    for _, name in ipairs(names) do
      if (not from or name >= from) and not visit(name) then return false end
    end
    return true
  end
  while true do
    while at.pending do
      if not visit(at.pending[1]) then return false end
      table.remove(at.pending, 1)
      at.pending = at.pending[1] and at.pending
    end
    if at.step == '0' then return true end
    if sets_left <= 0 then return false end
    local step, names = call('ZSCAN', index, at.step or '0'), {}
    for i = 1, #step[2] / 2 do names[i] = step[2][2 * i - 1] end
    at.step, at.pending, sets_left = step[1], names[1] and names, sets_left - 1
  end
end

local function read_leases()
  return read_each(leases, function(token)
    local time = call('ZSCORE', leases, token)
    local fits = time and (tonumber(time) <= now) == (state == 'ready')
    return read({fits and whole(base .. 'lease:' .. token, time) or nil}, time)
  end)
end

local function read_by_time()
  return read(ranges_by_time(state))
end

local function lines_in(index)
  return function()
    return read_each(index, function(line) return read({whole(base .. 'ready:' .. line)}) end)
  end
end

-- A reserve moves ready jobs into the lines. So those come last, or such a job could be missed.
local stages = state == 'ready' and {read_leases, read_by_time, lines_in(lines), lines_in(turns)}
  or {state == 'running' and read_leases or read_by_time}
while stages[at.stage] do
  if not stages[at.stage]() then return {page, cjson.encode(at)} end
  at = {stage = at.stage + 1}
end
return {page}

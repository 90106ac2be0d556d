-- Whose turn it is, and what the groups' limits allow. The rules are those of `contracts.grouping`.
-- A script that changes anything here ends with `save_groups`.
--
-- A line's score in `turns` is its level (minus its priority) times LEVEL, plus its turn number. The
-- lowest score goes next, and a line that has had its turn gets a new number. In `meta`, the field
-- `ticket` is the last number given, `plain` is the number of the jobs without a group, and
-- `grouped` counts the jobs in groups' lines.

local LEVEL, STEPS = 2 ^ 44, 50
local loaded, parsed = {}, {}
local last_turn, grouped = nil, 0

local function next_turn()
  last_turn = (last_turn or tonumber(call('HGET', meta, 'ticket') or 0)) + 1
  return last_turn
end

-- The score that puts a line behind all others of its priority.
local function back_of(priority)
  return digits(-priority * LEVEL + next_turn())
end

-- New scores of lines that are in `turns`, until `save_turns` writes them all at once.
local moved = {}

local function save_turns()
  for line, score in pairs(moved) do later('ZADD', turns, score, line) end
  moved = {}
end

-- Reads the states of up to BATCH groups at once, ahead of `load_group`.
local function load_groups(names)
  for i, stored in ipairs(names[1] and call('HMGET', groups, unpack(names)) or {}) do
    if loaded[names[i]] == nil then loaded[names[i]] = stored and cmsgpack.unpack(stored) end
  end
end

-- The state of a group that has limits, or nil. `text` supplies limits if there are none yet.
local function load_group(name, text)
  if loaded[name] == nil or (text and not loaded[name]) then
    local stored = call('HGET', groups, name)
    loaded[name] = stored and cmsgpack.unpack(stored)
      or text and {limits = text, busy = 0, starts = {}, errors = 0, errors_end = 0, lines = {}}
      or false
  end
  return loaded[name] or nil
end

-- A job's group: its name, and its state if it has limits.
local function group_of(text)
  local name, limits = string.match(text, '^(%S+) (.*)')
  if not name then return text end
  return name, load_group(name, limits), limits
end

local function limits_of(group)
  if not parsed[group.limits] then
    local n = {string.match(group.limits, '(%S+) (%S+) (%S+) (%S+) (%S+) (%S+)')}
    parsed[group.limits] = {
      concurrency = n[1] + 0, rate = n[2] + 0, rate_span = n[3] * 1e6,
      errors = n[4] + 0, errors_span = n[5] * 1e6, ordered = n[6] == '1',
    }
  end
  return parsed[group.limits]
end

-- How many more may start, and when time alone will raise that.
local function allowance(group)
  local limits, starts = limits_of(group), group.starts
  while starts[1] and starts[1][1] <= now do table.remove(starts, 1) end
  if group.errors_end <= now then group.errors, group.errors_end = 0, 0 end
  local busy = group.busy + (group.retrying and 1 or 0)
  local count, time = limits.concurrency > 0 and limits.concurrency - busy or math.huge, math.huge
  if limits.rate > 0 then
    local left = limits.rate
    for _, step in ipairs(starts) do left = left - step[2] end
    count = math.min(count, left)
    if left <= 0 then time = starts[1][1] end
  end
  if limits.errors > 0 and group.errors > 0 then
    count = math.min(count, limits.errors - group.errors - busy)
    time = math.min(time, group.errors_end)
  end
  return math.max(count, 0), time
end

-- Counts jobs that will have started by the time `by`. If the group has a rate, returns the time
-- until which they count against it.
local function note_starts(group, count, by)
  local limits, starts = limits_of(group), group.starts
  group.busy = group.busy + count
  if limits.rate > 0 then
    local time, step = math.ceil(by + limits.rate_span), limits.rate_span / STEPS
    if starts[1] and math.floor(starts[#starts][1] / step) >= math.floor(time / step) then
      local last = table.remove(starts)
      time, count = math.max(time, last[1]), count + last[2]
    end
    starts[#starts + 1] = {time, count}
    return time
  end
end

-- Stops counting a job that has not started after all.
local function refund(name, counted_until)
  local group = counted_until > now and load_group(name)
  for i, step in ipairs(group and group.starts or {}) do
    if step[1] >= counted_until then
      step[2] = step[2] - 1
      if step[2] == 0 then table.remove(group.starts, i) end
      return
    end
  end
end

-- Frees the slot of a job whose lease has ended, and returns its group's state if it has limits.
local function free_slot(text, failure)
  local _, group = group_of(text)
  if not group then return end
  group.busy = group.busy - 1
  local limits = failure and limits_of(group)
  if limits and limits.errors > 0 then
    if group.errors_end <= now then
      group.errors, group.errors_end = 0, math.ceil(now + limits.errors_span)
    end
    group.errors = group.errors + 1
  end
  return group
end

local function set_blocked(name, group, blocked)
  group.blocked = blocked
  for priority in pairs(group.lines) do
    moved[priority .. ':' .. name] = blocked and BLOCKED_SCORE or back_of(priority)
    if not blocked then wake() end
  end
end

-- Blocks or unblocks a group's lines, as its limits say. Returns whether its state is still needed.
local function review(name, group)
  local count, time = allowance(group)
  if group.blocked ~= (count == 0) then set_blocked(name, group, count == 0) end
  local has_jobs = next(group.lines)
  if not has_jobs then
    local last = group.starts[#group.starts]
    time = math.max(last and last[1] or 0, group.errors_end)
  end
  local rests = (count == 0 or not has_jobs) and time > now and time < math.huge and time or nil
  if rests ~= group.rests then
    if rests then call('ZADD', resting, digits(rests), name) else call('ZREM', resting, name) end
    if rests and has_jobs then wake() end
    group.rests = rests
  end
  return has_jobs or rests or group.retrying or group.busy > 0
end

local function save_groups()
  if next(loaded) then
    local unused = {}
    for name, group in pairs(loaded) do
      if group and review(name, group) then
        later('HSET', groups, name, cmsgpack.pack(group))
      elseif group then
        unused[#unused + 1] = name
      end
    end
    for _, name in ipairs(unused) do later('HDEL', groups, name) end
    save_turns()
  end
  if last_turn then call('HSET', meta, 'ticket', digits(last_turn)) end
  if grouped ~= 0 then call('HINCRBY', meta, 'grouped', grouped) end
  loaded, last_turn, grouped = {}, nil, 0
end

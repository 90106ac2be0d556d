-- How a job enters and leaves the lines of ready jobs, and how a lease is taken back.
-- A script that uses this file ends with `finish`.
--
-- A line holds the ready jobs of one priority, or of one priority and group (see keys.py). A `mark`
-- is a job's metadata (marks.lua), and `later` buffers a write (buffering.lua).

local opened = {} -- The keys of the lines that are known to be in `lines` or `turns`.
local earliest = {} -- For `delayed` and `deadlines`, the earliest time that this script has added.
local now_digits = digits(now)

local function make_ready(id, mark, time)
  local priority = mark.priority or 0
  if time == now then time = now_digits end
  if not mark.group then
    if not opened[priority] then
      opened[priority] = base .. 'ready:' .. priority
      if call('ZADD', lines, -priority, priority) == 1 then wake() end
    end
    return later('ZADD', opened[priority], time, id)
  end
  local name, group = group_of(mark.group)
  local line = priority .. ':' .. name
  local key = opened[line] or base .. 'ready:' .. line
  -- A retried job of an ordered group has its old score in `place`.
  later('ZADD', key, mark.place or time, id)
  grouped = grouped + 1
  if group and group.retrying == id then group.retrying = nil end
  if opened[line] then return end
  opened[line] = key
  local blocked = group and group.blocked
  if group then group.lines[tostring(priority)] = true end
  local score = blocked and BLOCKED_SCORE or back_of(priority)
  if call('ZADD', turns, 'NX', score, line) == 1 and not blocked then wake() end
end

-- Adds a job to a sorted set from which a reserve will make it ready at `time`.
local function schedule(key, id, time)
  later('ZADD', key, time, id)
  earliest[key] = math.min(earliest[key] or time, time)
end

local function make_due(id, mark, time)
  if time <= now then make_ready(id, mark, time) else schedule(delayed, id, time) end
end

-- As `make_due`, for a job that is new to the lines. Its group's limits apply from now on.
local function arrive(id, mark, time)
  if mark.group then
    local _, group, limits = group_of(mark.group)
    if group then group.limits = limits end
  end
  make_due(id, mark, time)
end

local function close_line(line)
  opened[line], moved[line] = nil, nil
  local priority, name = string.match(line, '^([^:]+):(.*)')
  if not name then return call('ZREM', lines, line) end
  call('ZREM', turns, line)
  local group = load_group(name)
  if group then group.lines[priority] = nil end
end

local function leave_line(id, mark)
  local line = line_of(mark)
  local key = base .. 'ready:' .. line
  if call('ZREM', key, id) == 0 then return end
  if mark.group then grouped = grouped - 1 end
  if not exists(key) then close_line(line) end
end

-- `names` are those of unique keys, and `ids` the jobs that let go of them, if they hold them.
local function free_keys(names, ids)
  for i, holder in ipairs(names[1] and call('HMGET', holders, unpack(names)) or {}) do
    if holder == ids[i] then later('HDEL', holders, names[i]) end
  end
end

local function free_key(id, mark)
  local _, name = key_of(mark)
  free_keys({name}, {id})
end

-- Lists a leased job that is cancelled, for `survey` and `settle`.
local function list_cancelled(id, mark)
  later('HSET', cancelled, id, mark.terminate and '1' or '0')
end

-- Takes the job off the list of cancelled leases, and frees its group's slot. Returns the group's
-- state, if it has limits.
local function end_lease(id, mark, failure)
  if mark.cancelled then later('HDEL', cancelled, id) end
  return mark.group and free_slot(mark.group, failure)
end

local function close_if_empty(token)
  if not exists(base .. 'lease:' .. token) then call('ZREM', leases, token) end
end

-- Splits a reply WITHSCORES into its members and their scores.
local function unzip(reply)
  local members, scores = {}, {}
  for i = 1, #reply / 2 do members[i], scores[i] = reply[2 * i - 1], reply[2 * i] end
  return members, scores
end

-- Returns a token's jobs to their places, and counts them.
local function take_back(token, crashed)
  local lease = base .. 'lease:' .. token
  local ids, places = unzip(call('ZRANGE', lease, 0, -1, 'WITHSCORES'))
  load_marks(ids)
  for i, id in ipairs(ids) do
    local mark = mark_of(id)
    if crashed then
      mark.lost = (mark.lost or 0) + 1
      save_mark(id, mark)
    end
    end_lease(id, mark)
    make_ready(id, mark, places[i])
  end
  call('DEL', lease)
  call('ZREM', leases, token)
  return #ids
end

-- Writes all that is still held in memory about the current queue, and forgets it.
local function finish()
  save_groups()
  flush_all()
  for key, time in pairs(earliest) do
    if woken ~= base and first_score(key) == time then wake() end
  end
  opened, earliest, known_marks = {}, {}, {}
end

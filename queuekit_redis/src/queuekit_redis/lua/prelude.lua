-- Shared by every script. keys.py has the map of the keys.
--
-- KEYS[1]  the `meta` key, whose hash tag all other keys share
-- KEYS[2]  a key that never exists. A cluster refuses a script with a missing key while its slot
--          moves, so no script ever sees half of a queue.
-- ARGV[1]  the channel that wakes workers
--
-- Times are microseconds. Lua's `..` keeps only 14 digits of them, hence `digits`.

local call = redis.call
local meta = KEYS[1]
local base = string.sub(meta, 1, -5)
local jobs, marks, lines = base .. 'jobs', base .. 'marks', base .. 'lines'
local delayed, leases, failed = base .. 'delayed', base .. 'leases', base .. 'failed'
local BATCH = 1000

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

local function digits(time)
  return string.format('%.0f', time)
end

-- A full Redis judges a script by its first write, and lets it finish if that is a removal.
local function run_even_if_full()
  call('DEL', KEYS[2])
end

local woken = false
local function wake()
  if not woken then
    woken = true
    redis.pcall('PUBLISH', ARGV[1], base) -- only a hint, so a denied channel is no error
  end
end

local function first_score(key)
  return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end

local function mark_of(id)
  local mark = call('HGET', marks, id)
  return mark and cjson.decode(mark) or {}
end

local function save_mark(id, mark)
  if next(mark) then
    call('HSET', marks, id, cjson.encode(mark))
  else
    call('HDEL', marks, id)
  end
end

-- `entries` alternates times and ids.
local function join_line(priority, entries)
  call('ZADD', base .. 'ready:' .. priority, unpack(entries))
  if call('ZADD', lines, -priority, priority) == 1 then wake() end
end

local function make_ready(id, mark, time)
  join_line(mark.priority or 0, {time, id})
end

local function make_due(id, mark, time)
  if time <= now then return make_ready(id, mark, time) end
  call('ZADD', delayed, time, id)
  if not woken and first_score(delayed) == time then wake() end
end

local function forget(ids)
  if #ids > 0 then
    call('HDEL', jobs, unpack(ids))
    call('HDEL', marks, unpack(ids))
  end
end

local function close_if_empty(token)
  if call('EXISTS', base .. 'lease:' .. token) == 0 then call('ZREM', leases, token) end
end

-- Return a token's jobs to their places, and count them.
local function take_back(token, crashed)
  local lease = base .. 'lease:' .. token
  local held = call('ZRANGE', lease, 0, -1, 'WITHSCORES')
  for i = 1, #held, 2 do
    local mark = mark_of(held[i])
    if crashed then
      local history = mark.history or {0, 0, '', ''}
      history[1], history[2] = history[1] + 1, history[2] + 1
      mark.history = history
      save_mark(held[i], mark)
    end
    make_ready(held[i], mark, held[i + 1])
  end
  call('DEL', lease)
  call('ZREM', leases, token)
  return #held / 2
end

local function is_paused()
  return tonumber(call('HGET', meta, 'paused_until') or 0) > now
end

-- Microseconds until a reserve may find a job, or -1 if nothing is waiting or leased.
local function time_to_wait()
  if call('EXISTS', lines) == 1 then return 0 end
  local soonest = math.min(first_score(delayed) or math.huge, first_score(leases) or math.huge)
  return soonest == math.huge and -1 or math.max(soonest - now, 0)
end

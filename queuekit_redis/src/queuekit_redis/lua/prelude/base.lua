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
local turns, groups, resting = base .. 'turns', base .. 'groups', base .. 'resting'
local holders = base .. 'holders'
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

local function is_paused()
  return tonumber(call('HGET', meta, 'paused_until') or 0) > now
end

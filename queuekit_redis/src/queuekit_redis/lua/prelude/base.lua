-- Starts every script. keys.py has the map of the keys.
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
local jobs, lines = base .. 'jobs', base .. 'lines'

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

local function digits(time)
  return string.format('%.0f', time)
end

local woken = false
local function wake()
  if not woken then
    woken = true
    redis.pcall('PUBLISH', ARGV[1], base) -- only a hint, so a denied channel is no error
  end
end

-- `entries` alternates times and ids.
local function join_line(priority, entries)
  call('ZADD', base .. 'ready:' .. priority, unpack(entries))
  if call('ZADD', lines, -priority, priority) == 1 then wake() end
end

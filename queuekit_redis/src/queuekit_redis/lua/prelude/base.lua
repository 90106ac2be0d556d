-- Starts every script. keys.py has the map of the keys, and scripts.py says which files make up
-- each script.
--
-- KEYS[1]  the `meta` key of the queue that the script runs on
-- KEYS[2]  a key of its main queue that never exists. A cluster refuses a script with a missing key
--          while its slot moves, so no script ever sees half of a queue.
-- ARGV[1]  the channel that wakes workers
--
-- Redis does not undo a script that fails, so each one checks first and writes last.

local call = redis.call
local base, main = string.sub(KEYS[1], 1, -5), string.sub(KEYS[2], 1, -5)
local BATCH = 1000
local UNLISTED, DONE, FULL = 0, 1, 2 -- The replies that scripts.py describes.

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- Times are microseconds, of which Lua's own conversion to text keeps only 14 digits.
local function digits(time)
  return string.format('%.0f', time)
end

-- Tells workers, once, that the queue has changed. It is only a hint, so it may be denied.
local woken
local function wake()
  if woken ~= base then
    woken = base
    redis.pcall('PUBLISH', ARGV[1], base)
  end
end

-- Nothing may be stored under a main queue until it is in the list of queues, or it would never be
-- found. Its `format` field is set after it has been listed.
local function is_listed()
  return call('HEXISTS', main .. 'meta', 'format') == 1
end

-- A full Redis judges a script by its first write, and lets it finish if that is a removal.
local function run_even_if_full()
  call('DEL', KEYS[2])
end

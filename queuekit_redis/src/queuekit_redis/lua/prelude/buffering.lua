-- Joins many small writes to one key into one command, which is several times as fast.
--
-- `later` buffers a write. `call` first sends what is buffered for its first key, so a script reads
-- its own writes. A script that uses `later` ends with `flush_all`.

local buffered = {}
local MOST_ARGUMENTS = 4000 -- `unpack` fails at 8,000.

local function flush(key)
  local write = buffered[key]
  buffered[key] = nil
  redis.call(write.command, key, unpack(write, 1, write.size))
end

function call(command, key, ...)
  if buffered[key] then flush(key) end
  return redis.call(command, key, ...)
end

local function later(command, key, first, second)
  local write = buffered[key]
  if not write or write.command ~= command or write.size >= MOST_ARGUMENTS then
    if write then flush(key) end
    write = {command = command, size = 0}
    buffered[key] = write
  end
  local size = write.size
  write[size + 1], write[size + 2], write.size = first, second, size + (second and 2 or 1)
end

local function flush_all()
  for key in pairs(buffered) do flush(key) end
end

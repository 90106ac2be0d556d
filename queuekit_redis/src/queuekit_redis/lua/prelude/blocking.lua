-- A debounced or cancelled job lets go of its unique key while its handler may still be running. It
-- is then the key's blocker: until it has ended, the jobs that take the key must wait.

local function blocked_on(name)
  return base .. 'blocked:' .. name
end

-- Makes a job that has just taken its key wait, if that key has a blocker. Returns whether it has.
local function block(id, mark, time)
  local _, name = key_of(mark)
  if call('HEXISTS', blockers, name) == 0 then return false end
  mark.blocked = true
  save_mark(id, mark)
  later('ZADD', blocked_on(name), time, id)
  later('ZADD', waiting, time, id)
  return true
end

-- Call this when a job with a key is deleted or failed, so that any jobs that it blocks can start.
local function stop_blocking(id, mark)
  local _, name = key_of(mark)
  if not name or call('HGET', blockers, name) ~= id then return end
  call('HDEL', blockers, name)
  local ids, times = unzip(call('ZRANGE', blocked_on(name), 0, -1, 'WITHSCORES'))
  call('DEL', blocked_on(name))
  for i, other in ipairs(ids) do
    local its_mark = mark_of(other)
    -- A producer of format 1 that debounces a blocked job has made it ready, with a new mark.
    if its_mark.blocked then
      its_mark.blocked = nil
      save_mark(other, its_mark)
      arrive(other, its_mark, tonumber(times[i]))
    end
    later('ZREM', waiting, other)
  end
end

local function unblock(id, mark)
  local _, name = key_of(mark)
  call('ZREM', blocked_on(name), id)
  later('ZREM', waiting, id)
end

-- A cancelled job lets go of its unique key at once, but its handler may still be running. Until it
-- has ended, the jobs that take the key are blocked.

local function blocked_on(name)
  return base .. 'blocked:' .. name
end

-- Call this when a cancelled job is deleted or failed, so that the jobs that it blocks can start.
local function end_cancelled_run(id, mark)
  local _, name = key_of(mark)
  if not name or call('HGET', cancelled_runs, name) ~= id then return end
  call('HDEL', cancelled_runs, name)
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

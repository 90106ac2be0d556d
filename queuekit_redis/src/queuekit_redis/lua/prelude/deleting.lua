-- How a job that ends lets go of all that it has.

-- Deletes up to BATCH jobs that are in no sorted set any more, but not their signals.
local function delete_records(ids)
  call('HDEL', jobs, unpack(ids))
  if exists(marks) then
    call('HDEL', marks, unpack(ids))
    if exists(heads) then call('HDEL', heads, unpack(ids)) end
  end
end

local function delete_jobs(ids)
  if ids[1] then
    delete_records(ids)
    delete_signals(ids)
  end
end

-- The jobs that took a unique key while a cancelled job that had held it was still leased.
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

-- Deletes jobs that are not running. `places` is what `locate` has said about them.
local function remove_jobs(ids, places)
  for _, id in ipairs(ids) do
    local mark, place = mark_of(id), places[id]
    if place.token then
      call('ZREM', base .. 'lease:' .. place.token, id)
      close_if_empty(place.token)
      end_lease(id, mark)
    elseif mark.blocked then
      unblock(id, mark)
    elseif place.key then
      later('ZREM', place.key, id)
    else
      leave_line(id, mark)
    end
    if mark.group then
      local _, group = group_of(mark.group)
      if group and group.retrying == id then group.retrying = nil end
    end
    if mark.key then free_key(id, mark) end
  end
  for _, id in ipairs(ids) do
    if mark_of(id).cancelled then end_cancelled_run(id, mark_of(id)) end
  end
  if ids[1] then call('HDEL', waits, unpack(ids)) end
  delete_jobs(ids)
end

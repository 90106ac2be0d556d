-- How a job enters and leaves the lines of ready jobs.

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

local function line_of(mark)
  local priority = mark.priority or 0
  return mark.group and priority .. ':' .. string.match(mark.group, '^%S+') or priority
end

local opened = {}

local function make_ready(id, mark, time)
  local priority = mark.priority or 0
  if not mark.group then return join_line(priority, {time, id}) end
  local name, group = group_of(mark.group)
  local line = priority .. ':' .. name
  grouped = grouped + call('ZADD', base .. 'ready:' .. line, mark.place or time, id)
  if group and group.retrying == id then group.retrying = nil end
  if opened[line] then return end
  opened[line] = true
  local blocked = group and group.blocked
  if group then group.lines[tostring(priority)] = true end
  local score = blocked and BLOCKED_SCORE or back_of(priority)
  if call('ZADD', turns, 'NX', score, line) == 1 and not blocked then wake() end
end

local function make_due(id, mark, time)
  if time <= now then return make_ready(id, mark, time) end
  call('ZADD', delayed, time, id)
  if not woken and first_score(delayed) == time then wake() end
end

local function close_line(line)
  local priority, name = string.match(line, '^([^:]+):(.*)')
  if not name then return call('ZREM', lines, line) end
  opened[line], moved[line] = nil, nil
  call('ZREM', turns, line)
  local group = load_group(name)
  if group then group.lines[priority] = nil end
end

local function leave_line(id, mark)
  local line = line_of(mark)
  if call('ZREM', base .. 'ready:' .. line, id) == 0 then return end
  if mark.group then grouped = grouped - 1 end
  if call('EXISTS', base .. 'ready:' .. line) == 0 then close_line(line) end
end

-- `names` are those of keys, and `ids` the jobs that let go of them, if they are the holders.
local function free_keys(names, ids)
  if #names == 0 then return end
  local held = {}
  for i, holder in ipairs(call('HMGET', holders, unpack(names))) do
    if holder == ids[i] then held[#held + 1] = names[i] end
  end
  if #held > 0 then call('HDEL', holders, unpack(held)) end
end

local function free_key(id, mark)
  if mark.key then free_keys({string.sub(mark.key, 2)}, {id}) end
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
      local attempts = mark.history or {0, 0, '', ''}
      attempts[1], attempts[2] = attempts[1] + 1, attempts[2] + 1
      mark.history = attempts
      save_mark(held[i], mark)
    end
    if mark.group then free_slot(mark.group) end
    make_ready(held[i], mark, held[i + 1])
  end
  call('DEL', lease)
  call('ZREM', leases, token)
  return #held / 2
end

-- Microseconds until a reserve may find a job, or -1 if time alone will bring none.
local function time_to_wait()
  if call('EXISTS', lines) == 1 or (first_score(turns) or BLOCKED) < BLOCKED then return 0 end
  local soonest = math.huge
  for _, key in ipairs({delayed, leases, resting}) do
    soonest = math.min(soonest, first_score(key) or soonest)
  end
  return soonest == math.huge and -1 or math.max(soonest - now, 0)
end

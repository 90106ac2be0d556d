-- Stores jobs, ready or waiting.

local duplicates = {} -- A list of {id, the holder of its key}.

local function write_job(id, mark, record, its_attempts)
  later('HSET', jobs, id, record)
  if mark.size then save_head(id, mark, record) end
  if its_attempts then save_attempts(id, mark, its_attempts) end
  if next(mark) then save_mark(id, mark) else known_marks[id] = mark end
end

-- The time in a debounced job's `Stamp`, if it has one, and the letters that follow it.
local function stamp_of(mark)
  local time, letters = string.match(mark.key or '', ' (%d+)(%a*)')
  return tonumber(time), letters
end

local function is_outdated(mark, holders_mark)
  local own, letters = stamp_of(mark)
  return own and string.find(letters, 'l') and own < (stamp_of(holders_mark) or 0)
end

-- Takes out the holder that a debounced job replaces. Returns the time at which that job is ready.
local function displace(holder, old, mark, time)
  local _, name = key_of(old)
  local key = old.blocked and blocked_on(name) or delayed
  local place = call('ZSCORE', key, holder)
  if old.blocked then
    unblock(holder, old)
  elseif place then
    call('ZREM', delayed, holder)
  else
    place = call('ZSCORE', base .. 'ready:' .. line_of(old), holder)
    leave_line(holder, old)
  end
  if old.head or old.attempts_size then delete_records({holder}) end
  local _, letters = stamp_of(mark)
  place = letters and not string.find(letters, 't') and tonumber(place)
  return place and place <= now and place or time
end

-- Gives a job its unique key, and makes it ready at `time`. Without `record`, it is stored already.
-- Returns true if it is a duplicate, of which nothing is then left under its own id.
local function enqueue(id, mark, time, record, its_attempts)
  local mode, name = key_of(mark)
  local takes_key = mode and mode ~= 'x' and not mark.cancelled
  local holder = takes_key and call('HSETNX', holders, name, id) == 0 and call('HGET', holders, name)
  local old = holder and mode == 'd' and mark_of(holder)
  local replaces = old and key_of(old) ~= 'f'
  if replaces and is_outdated(mark, old) then
    takes_key, holder, mark.cancelled = false, false, true
    save_mark(id, mark)
  elseif holder then
    duplicates[#duplicates + 1] = {id, holder}
    if not record then
      record = replaces and call('HGET', jobs, id)
      its_attempts = replaces and mark.attempts_size and call('HGET', attempts, id)
      delete_jobs({id})
    end
    if not replaces then return true end
    id, time = holder, displace(holder, old, mark, time)
  end
  if record then write_job(id, mark, record, its_attempts) end
  if not (takes_key and block(id, mark, time)) then arrive(id, mark, time) end
  return holder and true
end

local function set_of(wait)
  return not wait.seconds and waiting or wait.fails and failing or deadlines
end

-- Sends on a stored job whose wait is over. Returns true if it is a duplicate.
local function after_wait(id, mark, wait)
  local time = math.max(now + (wait.delay or 0), wait.not_before or 0)
  if wait.takes_key then return enqueue(id, mark, time) end
  arrive(id, mark, time)
end

-- Makes a stored job wait from `start` on. `weight` is that of the signals that it has already.
local function start_wait(id, mark, wait, start, weight)
  if weight >= wait.weight then return after_wait(id, mark, wait) end
  wait.start = start
  later('HSET', waits, id, cmsgpack.pack(wait))
  local key, time = set_of(wait), start + (wait.seconds or 0)
  if key == deadlines then schedule(key, id, time) else later('ZADD', key, time, id) end
end

-- Stores a `Placement` whose id is free. Returns true if it is a duplicate.
local function store(job, weight)
  local id, mark, record = job.id, job.mark, ARGV[job.record]
  local its_attempts = job.attempts and ARGV[job.attempts]
  if not (job.failed or job.wait) then
    return enqueue(id, mark, job.at or now + (job.delay or 0), record, its_attempts)
  end
  write_job(id, mark, record, its_attempts)
  if job.wait then return start_wait(id, mark, job.wait, job.at or now, weight) end
  later('ZADD', failed, job.at or now + (job.delay or 0), id)
end

local function store_new(placements)
  local stored = {}
  flush_all() -- From here on, `stored` has every job whose record may still be buffered.
  for _, job in ipairs(placements) do
    if not stored[job.id] and redis.call('HEXISTS', jobs, job.id) == 0 then
      stored[job.id] = not store(job, 0)
    end
  end
end

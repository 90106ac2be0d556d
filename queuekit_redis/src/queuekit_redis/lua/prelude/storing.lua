-- Stores jobs and delivers signals, for the scripts that take `Additions` (see encoding.py).

local duplicates, absent = {}, {} -- A list of {id, the holder of its key}, and a list of ids.

local function write_job(id, mark, record)
  later('HSET', jobs, id, record)
  if mark.size then save_head(id, mark, record) end
  if next(mark) then save_mark(id, mark) else known_marks[id] = mark end
end

-- Gives a job its unique key, and makes it ready at `time`. Without `record`, it is stored already.
-- Returns true if it is a duplicate, of which nothing is then left under its own id.
local function enqueue(id, mark, time, record)
  local mode, name = key_of(mark)
  local takes_key = mode and mode ~= 'x' and not mark.cancelled
  local duplicate = takes_key and call('HSETNX', holders, name, id) == 0
  if duplicate then
    local holder = call('HGET', holders, name)
    local old = mode == 'd' and mark_of(holder)
    local replacement = old and key_of(old) ~= 'f' and (record or call('HGET', jobs, id))
    duplicates[#duplicates + 1] = {id, holder}
    if not record then delete_jobs({id}) end
    if not replacement then return true end
    if old.blocked then
      unblock(holder, old)
    elseif call('ZREM', delayed, holder) == 0 then
      leave_line(holder, old)
    end
    if old.head then later('HDEL', heads, holder) end
    id, record = holder, replacement
  end
  if record then write_job(id, mark, record) end
  if takes_key and call('HEXISTS', cancelled_runs, name) == 1 then
    mark.blocked = true
    save_mark(id, mark)
    later('ZADD', blocked_on(name), time, id)
    later('ZADD', waiting, time, id)
  else
    arrive(id, mark, time)
  end
  return duplicate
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
  if not (job.failed or job.wait) then
    return enqueue(id, mark, job.at or now + (job.delay or 0), record)
  end
  write_job(id, mark, record)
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

-- Delivers a list of {id, name, weight, the position of the value in ARGV}.
local function deliver(list)
  local ids, summaries, weights = look_up_signals(list)
  local present, wait_of = {}, {}
  for i, stored in ipairs(call('HMGET', waits, unpack(ids))) do
    local id, wait = ids[i], stored and cmsgpack.unpack(stored)
    present[id] = wait or summaries[id] or call('HEXISTS', jobs, id) == 1
    -- A job that its deadline has made ready keeps that place, though no reserve has moved it yet.
    if wait and (set_of(wait) ~= deadlines or wait.start + wait.seconds > now) then
      wait_of[id] = wait
    end
  end
  if next(wait_of) then load_marks(ids) end

  for _, signal in ipairs(list) do
    local id, name, weight = signal[1], signal[2], signal[3]
    if present[id] then
      if name ~= '' and not weights[id][name] then
        weights[id][name] = weight
        summaries[id] = add_signal(id, summaries[id], name, weight, ARGV[signal[4]])
      end
      local wait = wait_of[id]
      if wait and (name == '' or summaries[id].weight >= wait.weight) then
        wait_of[id] = nil
        later('HDEL', waits, id)
        later('ZREM', set_of(wait), id)
        present[id] = not after_wait(id, mark_of(id), wait)
      end
    else
      absent[#absent + 1] = id
    end
  end
end

local function base_of(additions)
  return additions.side and side or main
end

-- Applies a list of `Additions`, each to its queue.
local function add_all(list)
  for _, additions in ipairs(list) do
    if base_of(additions) ~= base then
      finish()
      name_keys(base_of(additions))
    end
    if additions.jobs then store_new(additions.jobs) end
    if additions.signals then deliver(additions.signals) end
  end
end

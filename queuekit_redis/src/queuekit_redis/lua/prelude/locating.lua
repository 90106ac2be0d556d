-- Finds where jobs are, given their ids.

-- The sorted sets that hold jobs outside the lines and the leases. With each come the states of a
-- job whose score is in the past, and of one whose score is in the future.
local function sets_by_time()
  return {
    {key = delayed, past = 'ready', future = 'delayed'},
    {key = failed, past = 'failed', future = 'failed'},
    {key = waiting, past = 'waiting', future = 'waiting'},
    {key = deadlines, past = 'ready', future = 'waiting'},
    {key = failing, past = 'failed', future = 'waiting'},
  }
end

-- For each of the jobs that is stored, by id: its `state`, its `time`, and either the `key` of its
-- sorted set, or its `token`, or neither if it is in a line.
local function locate(ids)
  local places, left = {}, {}

  local function drop_found()
    local missing = {}
    for _, id in ipairs(left) do
      if not places[id] then missing[#missing + 1] = id end
    end
    left = missing
  end

  for _, id in ipairs(ids[1] and exists(jobs) and ids or {}) do
    if call('HEXISTS', jobs, id) == 1 then left[#left + 1] = id end
  end
  load_marks(left)
  for _, set in ipairs(sets_by_time()) do
    if left[1] and exists(set.key) then
      for i, time in ipairs(call('ZMSCORE', set.key, unpack(left))) do
        local state = time and (tonumber(time) <= now and set.past or set.future)
        if state then places[left[i]] = {state = state, time = time, key = set.key} end
      end
      drop_found()
    end
  end
  for _, id in ipairs(left) do
    local time = call('ZSCORE', base .. 'ready:' .. line_of(mark_of(id)), id)
    if time then places[id] = {state = 'ready', time = time} end
  end
  drop_found()

  -- Nothing maps an id to its token, so that a reserve writes less. Each lease is searched instead:
  -- it is asked about a few ids, and read whole for many.
  local tokens, wanted, count = left[1] and call('ZRANGE', leases, 0, -1, 'WITHSCORES') or {}, {}, 0
  for _, id in ipairs(left) do
    if not wanted[id] then wanted[id], count = true, count + 1 end
  end
  for i = 1, #tokens, 2 do
    if count == 0 then break end
    local lease, time = base .. 'lease:' .. tokens[i], tokens[i + 1]
    local place = {state = tonumber(time) <= now and 'ready' or 'running', time = time, token = tokens[i]}
    local scores = #left <= 20 and call('ZMSCORE', lease, unpack(left))
    for n, id in ipairs(scores and left or call('ZRANGE', lease, 0, -1)) do
      if wanted[id] and (not scores or scores[n]) then
        places[id], wanted[id], count = place, nil, count - 1
      end
    end
  end
  return places
end

local absent = {} -- The ids of the jobs that were sent a signal, and are not stored.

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

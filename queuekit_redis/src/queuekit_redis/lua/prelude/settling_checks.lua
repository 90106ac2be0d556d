-- The other checks that a settlement must pass before anything is written.

local removed_places

-- Also notes each job's old `place`.
local function check_outcomes()
  local known, ids = plan.known_cancelled or {}, {}
  for i, outcome in ipairs(plan.outcomes) do ids[i] = outcome.id end
  load_marks(ids)
  for _, outcome in ipairs(plan.outcomes) do
    local id = outcome.id
    outcome.place = call('ZSCORE', base .. 'lease:' .. outcome.token, id)
    if not outcome.place then
      stale[#stale + 1] = id
    elseif mark_of(id).cancelled and not known[id] and outcome.action ~= 'keep' then
      newly_cancelled[#newly_cancelled + 1] = id
    end
  end
end

local function check_removed()
  removed_places = locate(plan.removed)
  for _, id in ipairs(plan.removed) do
    local place = removed_places[id]
    if not place or place.state == 'running' then stale[#stale + 1] = id end
  end
end

-- Follows `check_removed`, which has located these jobs. A waiting job's time is its wait's start.
local function check_unchanged()
  local summaries = summaries_of(plan.removed)
  for _, seen in ipairs(plan.unchanged) do
    local id = seen[1]
    local place, summary = removed_places[id], summaries[id]
    if place and place.state ~= 'running' then
      local wait = place.state == 'waiting' and call('HGET', waits, id)
      local time = tonumber(wait and cmsgpack.unpack(wait).start or place.time) / 1e6
      local count = summary and summary.others + (summary.first and 1 or 0) or 0
      local is_cancelled = mark_of(id).cancelled and true or false
      if place.state ~= seen[2] or time ~= seen[3] or is_cancelled ~= seen[4] or count ~= seen[5]
        or (stamp_of(mark_of(id)) or 0) ~= seen[6] then
        stale[#stale + 1] = id
      end
    end
  end
end

local function check_signals(additions)
  local its_base, seen, ids = base_of(additions), {}, {}
  for _, job in ipairs(additions.jobs or {}) do seen[job.id] = true end
  for _, signal in ipairs(additions.signals or {}) do
    if not seen[signal[1]] then ids[#ids + 1], seen[signal[1]] = signal[1], true end
  end
  -- Most of them are waiting, which one command can tell for all.
  for i, wait in ipairs(ids[1] and call('HMGET', its_base .. 'waits', unpack(ids)) or {}) do
    if not wait and call('HEXISTS', its_base .. 'jobs', ids[i]) == 0 then
      missing[#missing + 1] = ids[i]
    end
  end
end

-- How many bytes the settlement may add to a Redis that is far past its limit: about as many as it
-- frees, counted as `plan.adds` is.
local function bytes_allowed()
  local bytes, ids = 0, {unpack(plan.removed or {})}

  local function count(key, field)
    if call('HEXISTS', key, field) == 1 then
      bytes = bytes + call('HSTRLEN', key, field) + plan.overhead
    end
  end

  for _, done in pairs(plan.done) do
    for _, id in ipairs(done) do ids[#ids + 1] = id end
  end
  for _, id in ipairs(ids) do count(jobs, id) end
  for _, summary in pairs(summaries_of(ids)) do
    bytes = bytes + summary.bytes + plan.overhead * (summary.others + (summary.first and 1 or 0))
  end
  for _, outcome in ipairs(plan.outcomes or {}) do
    if outcome.successor then count(jobs, outcome.id) end
  end
  local _, summaries = look_up_signals(plan.consumed or {})
  for _, signal in ipairs(plan.consumed or {}) do
    local id = signal[1]
    if summaries[id] then count(place_of_value(id, summaries[id], signal[2])) end
  end
  for _, result in ipairs(plan.results or {}) do count(results, result[1]) end
  -- Each job may leave a small signal or follow-up, which goes again as its workflow is drained.
  local ALLOWANCE = 512
  return plan.results and bytes or bytes + ALLOWANCE * (#ids + #(plan.outcomes or {}))
end

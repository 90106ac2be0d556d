-- What a settlement does to leased jobs besides deleting them.

-- Frees the keys and slots of the jobs that are done, and the jobs that they have blocked.
local function free_what_done_jobs_hold()
  local holding, limited, key_names, key_ids = plan.holding or {}, {}, {}, {}
  for id, its in pairs(holding) do
    limited[#limited + 1] = string.match(its[2], '^(%S+) ')
    local mode, name = key_of({key = its[1]})
    if mode == 'f' then key_names[#key_names + 1], key_ids[#key_ids + 1] = name, id end
  end
  free_keys(key_names, key_ids)
  load_groups(limited)
  for _, its in pairs(limited[1] and holding or {}) do free_slot(its[2]) end
  for id, its in pairs(holding) do
    if string.sub(its[1], 1, 1) == 'd' then stop_blocking(id, {key = its[1]}) end
  end
  for _, id in ipairs(done_cancelled) do
    later('HDEL', cancelled, id)
    stop_blocking(id, mark_of(id))
  end
end

local function release(id, mark, group, place, delay)
  if not delay then return make_ready(id, mark, place) end
  if group and limits_of(group).ordered then
    mark.place, group.retrying = place, id
    save_mark(id, mark)
  end
  make_due(id, mark, now + delay)
end

local function replace(id, successor, place, weight)
  delete_records({id})
  if not (successor.delay or successor.at or successor.wait) then successor.at = tonumber(place) end
  if store(successor, weight) then delete_signals({id}) end
end

-- `weight` is that of the job's stored signals.
local function apply(outcome, weight)
  local id, mark, action = outcome.id, mark_of(outcome.id), outcome.action
  if outcome.attempts or mark.place then
    if outcome.attempts then save_attempts(id, mark, ARGV[outcome.attempts]) end
    mark.place = nil
    save_mark(id, mark)
  end
  if action == 'keep' then return end
  later('ZREM', base .. 'lease:' .. outcome.token, id)
  local group = end_lease(id, mark, outcome.failure)
  if action == 'release' then return release(id, mark, group, outcome.place, outcome.delay) end
  if action == 'wait' then return start_wait(id, mark, outcome.wait, now, weight) end
  free_key(id, mark)
  stop_blocking(id, mark)
  if action == 'fail' then return later('ZADD', failed, now_digits, id) end
  replace(id, outcome.successor, outcome.place, weight)
end

local function apply_outcomes()
  local ids, tokens = {}, {}
  for i, outcome in ipairs(plan.outcomes) do ids[i], tokens[outcome.token] = outcome.id, true end
  local summaries = summaries_of(ids)
  for _, outcome in ipairs(plan.outcomes) do
    local summary = summaries[outcome.id]
    apply(outcome, summary and summary.weight or 0)
  end
  for token in pairs(tokens) do close_if_empty(token) end
end

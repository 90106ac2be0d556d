-- Makes the whole of a settlement, or none of it.
--
-- ARGV[2]   JSON: a `Plan`
-- ARGV[3]   what to do if Redis is full and the plan adds something: 'refuse', 'write' it without
--           its history, or do that only if it 'frees' as much as it adds
-- ARGV[4..] the records and values, to which the plan refers by position
-- Returns   UNLISTED, FULL, DONE, or the conflicts: {stale, cancelled, absent, taken}

local function delete_done()
  local holding, limited, key_names, key_ids = plan.holding or {}, {}, {}, {}
  for id, its in pairs(holding) do
    limited[#limited + 1] = string.match(its[2], '^(%S+) ')
    if string.sub(its[1], 1, 1) == 'f' then
      key_names[#key_names + 1], key_ids[#key_ids + 1] = string.sub(its[1], 2), id
    end
  end
  free_keys(key_names, key_ids)
  load_groups(limited)
  for _, its in pairs(limited[1] and holding or {}) do free_slot(its[2]) end
  for _, id in ipairs(done_cancelled) do
    later('HDEL', cancelled, id)
    end_cancelled_run(id, mark_of(id))
  end
  for token, ids in pairs(plan.done) do
    if emptied[token] then
      call('DEL', base .. 'lease:' .. token)
      call('ZREM', leases, token)
    else
      call('ZREM', base .. 'lease:' .. token, unpack(ids))
    end
    delete_jobs(ids)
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
  if not (successor.delay or successor.wait) then successor.at = tonumber(place) end
  if store(successor, weight) then delete_signals({id}) end
end

-- `weight` is that of the job's stored signals.
local function apply(outcome, weight)
  local id, mark, action = outcome.id, mark_of(outcome.id), outcome.action
  if outcome.attempts or mark.place then
    mark.history, mark.place = outcome.attempts or mark.history, nil
    save_mark(id, mark)
  end
  if action == 'keep' then return end
  later('ZREM', base .. 'lease:' .. outcome.token, id)
  local group = end_lease(id, mark, outcome.failure)
  if action == 'release' then return release(id, mark, group, outcome.place, outcome.delay) end
  if action == 'wait' then return start_wait(id, mark, outcome.wait, now, weight) end
  free_key(id, mark)
  if mark.cancelled then end_cancelled_run(id, mark) end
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

local function keep_results()
  local ends = {} -- The text of each end, by lifetime.
  for _, result in ipairs(plan.results) do
    local id, lifetime = result[1], result[2]
    if lifetime > 0 then
      ends[lifetime] = ends[lifetime] or digits(now + lifetime)
      later('HSET', results, id, ARGV[result[3]])
      later('ZADD', result_ends, ends[lifetime], id)
    else
      later('HDEL', results, id)
      later('ZREM', result_ends, id)
    end
  end
end

local conflicts = find_conflicts()
if conflicts then return conflicts end
local grows = plan.adds or plan.history
if grows and not next(plan.done) and not is_listed() then return UNLISTED end
local full = grows and is_full()
if full and (ARGV[3] == 'refuse' or ARGV[3] == 'frees' and plan.adds and plan.adds > bytes_freed()) then
  return FULL
end

run_even_if_full()
delete_done()
if plan.removed then
  -- A job that was blocked by one of those that are done has just moved.
  if done_cancelled[1] then removed_places = locate(plan.removed) end
  remove_jobs(plan.removed, removed_places)
end
if plan.consumed then consume_signals(plan.consumed) end
if plan.outcomes then apply_outcomes() end
if plan.additions then add_all(plan.additions) end
if plan.results then keep_results() end
if plan.history and not full then add_block(unpack(ARGV, plan.history, plan.history + 2)) end
finish()
return DONE

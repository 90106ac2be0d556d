-- Delete finished jobs, and release, fail, replace or annotate the others.
--
-- ARGV[2]   JSON: the ids of finished jobs by token
-- ARGV[3]   JSON: {key, group} by id, for those of them that may hold a key or a slot
-- ARGV[4]   JSON: a list of {id, token, action, attempts, delay, failure, successor}
-- ARGV[5..] the records of the successors
-- Returns   the ids whose token is stale

run_even_if_full()
local stale, holding = {}, cjson.decode(ARGV[3])

local limited = {}
for _, its in pairs(holding) do limited[#limited + 1] = string.match(its[2], '^(%S+) ') end
load_groups(limited)

for token, ids in pairs(cjson.decode(ARGV[2])) do
  local lease, done = base .. 'lease:' .. token, {}
  local held, key_names, key_ids = {}, {}, {}
  for _, id in ipairs(call('ZRANGE', lease, 0, -1)) do held[id] = true end
  for _, id in ipairs(ids) do
    if held[id] then
      done[#done + 1], held[id] = id, false
      local its = holding[id]
      if its and string.sub(its[1], 1, 1) == 'f' then
        key_names[#key_names + 1], key_ids[#key_ids + 1] = string.sub(its[1], 2), id
      end
      if its and limited[1] then free_slot(its[2]) end
    elseif held[id] == nil then
      stale[#stale + 1] = id
    end
  end
  if #done > 0 then
    call('ZREM', lease, unpack(done))
    forget(done)
    free_keys(key_names, key_ids)
    close_if_empty(token)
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

local function apply(outcome, place, record)
  local id, mark = outcome.id, mark_of(outcome.id)
  if outcome.attempts or mark.place then
    mark.history, mark.place = outcome.attempts or mark.history, nil
    save_mark(id, mark)
  end
  if outcome.action == 'keep' then return end
  call('ZREM', base .. 'lease:' .. outcome.token, id)
  close_if_empty(outcome.token)
  local group = mark.group and free_slot(mark.group, outcome.failure)
  if outcome.action == 'release' then return release(id, mark, group, place, outcome.delay) end
  free_key(id, mark)
  if outcome.action == 'fail' then return call('ZADD', failed, now, id) end
  forget({id})
  if outcome.successor.delay == 0 then outcome.successor.at = tonumber(place) end
  store(id, record, outcome.successor)
end

local record = 4
for _, outcome in ipairs(cjson.decode(ARGV[4])) do
  local place = call('ZSCORE', base .. 'lease:' .. outcome.token, outcome.id)
  if outcome.successor then record = record + 1 end
  if place then apply(outcome, place, ARGV[record]) else stale[#stale + 1] = outcome.id end
end
save_groups()
return stale

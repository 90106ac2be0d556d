-- Delete finished jobs, and release, fail or annotate the others.
--
-- ARGV[2]  JSON: the ids of finished jobs by token
-- ARGV[3]  JSON: a list of {id, token, action, history, delay}
-- Returns  the ids whose token is stale

run_even_if_full()
local stale = {}

for token, ids in pairs(cjson.decode(ARGV[2])) do
  local lease, done = base .. 'lease:' .. token, {}
  local held = {}
  for _, id in ipairs(call('ZRANGE', lease, 0, -1)) do held[id] = true end
  for _, id in ipairs(ids) do
    if held[id] then done[#done + 1] = id else stale[#stale + 1] = id end
  end
  if #done > 0 then
    call('ZREM', lease, unpack(done))
    forget(done)
    close_if_empty(token)
  end
end

for _, outcome in ipairs(cjson.decode(ARGV[3])) do
  local id, lease = outcome.id, base .. 'lease:' .. outcome.token
  local place = call('ZSCORE', lease, id)
  if place then
    local mark = mark_of(id)
    if outcome.history then
      mark.history = outcome.history
      save_mark(id, mark)
    end
    if outcome.action ~= 'keep' then
      call('ZREM', lease, id)
      close_if_empty(outcome.token)
      if outcome.action == 'fail' then
        call('ZADD', failed, now, id)
      elseif outcome.delay then
        make_due(id, mark, now + outcome.delay)
      else
        make_ready(id, mark, place)
      end
    end
  else
    stale[#stale + 1] = id
  end
end
return stale

-- Marks jobs as cancelled, and frees their unique keys.
--
-- ARGV[2..4] JSON: the ids; JSON: true for each of the states that they may be in; '1' to terminate
-- Returns    {the descriptions of the marked jobs, the ids to send again}

run_even_if_full()
local states, any_leased = cjson.decode(ARGV[3]), false

local reply = describe_ids(cjson.decode(ARGV[2]), true, function(id, place)
  if not states[place.state] then return false end
  local mark = mark_of(id)
  local mode, name = key_of(mark)
  if name and call('HGET', holders, name) == id then
    call('HDEL', holders, name)
    if mode == 'f' and place.token then later('HSET', blockers, name, id) end
  end
  mark.cancelled, mark.terminate = true, mark.terminate or ARGV[4] == '1' or nil
  save_mark(id, mark)
  if place.token then
    list_cancelled(id, mark)
    any_leased = true
  end
  return true
end)
finish()
-- A message about the shared hash tag makes every worker survey.
if any_leased then redis.pcall('PUBLISH', ARGV[1], '{@}:') end
return reply

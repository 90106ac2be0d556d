-- Deletes jobs that are in a state.
--
-- ARGV[2..3] the state; JSON: different ids
-- Returns    the ids that were deleted

run_even_if_full()
local ids, removed = cjson.decode(ARGV[3]), {}
local places = locate(ids)
for _, id in ipairs(ids) do
  local state = places[id] and places[id].state
  if state == ARGV[2] and state ~= 'running' then removed[#removed + 1] = id end
end
remove_jobs(removed, places)
finish()
return removed

-- Delete jobs that are in a state.
--
-- ARGV[2]   the state
-- ARGV[3..] ids
-- Returns   the ids that were deleted

run_even_if_full()
local removed = {}
for i = 3, #ARGV do
  local id = ARGV[i]
  local mark = mark_of(id)
  local state, _, key, token = locate(id, mark)
  if state == ARGV[2] and state ~= 'running' then
    call('ZREM', key, id)
    if token then close_if_empty(token) end
    local line = mark.priority or 0
    if call('EXISTS', base .. 'ready:' .. line) == 0 then call('ZREM', lines, line) end
    removed[#removed + 1] = id
  end
end
forget(removed)
return removed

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
    leave_line(id, mark)
    call('ZREM', key, id)
    if token then close_if_empty(token) end
    if mark.group then
      local _, group = group_of(mark.group)
      if group and group.retrying == id then group.retrying = nil end
      if token then free_slot(mark.group) end
    end
    free_key(id, mark)
    removed[#removed + 1] = id
  end
end
forget(removed)
save_groups()
return removed

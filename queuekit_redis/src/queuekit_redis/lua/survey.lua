-- Returns  for the main queue, and for its side queue if that is in use: {1 if it is paused, time to
--          wait, the ids of its cancelled leased jobs in turn with '1' to terminate or '0'}

return read_both(function()
  local paused = is_paused() and 1 or 0
  if call('EXISTS', jobs, resting) == 0 then return {paused, -1, {}} end
  return {paused, time_to_wait(), call('HGETALL', cancelled)}
end)

-- Returns  for the main queue, and for its side queue if that is in use: {1 if it is paused, time to
--          wait, the ids of its cancelled leased jobs in turn with '1' to terminate or '0', and if
--          it is unused, how often it has been taken off the list}

return read_both(function()
  local fields = call('HMGET', meta, 'paused_until', 'unlistings')
  local paused = tonumber(fields[1] or 0) > now and 1 or 0
  if not is_in_use() then return {paused, -1, {}, tonumber(fields[2] or 0)} end
  return {paused, time_to_wait(), call('HGETALL', cancelled)}
end)

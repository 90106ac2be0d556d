-- Deletes jobs that are not running. `places` is what `locate` has said about them.
local function remove_jobs(ids, places)
  for _, id in ipairs(ids) do
    local mark, place = mark_of(id), places[id]
    if place.token then
      call('ZREM', base .. 'lease:' .. place.token, id)
      close_if_empty(place.token)
      end_lease(id, mark)
    elseif mark.blocked then
      unblock(id, mark)
    elseif place.key then
      later('ZREM', place.key, id)
    else
      leave_line(id, mark)
    end
    if mark.group then
      local _, group = group_of(mark.group)
      if group and group.retrying == id then group.retrying = nil end
    end
    if mark.key then free_key(id, mark) end
  end
  for _, id in ipairs(ids) do stop_blocking(id, mark_of(id)) end
  if ids[1] then call('HDEL', waits, unpack(ids)) end
  delete_jobs(ids)
end

-- Reports jobs to the client. A description is {id, state, time, record, mark, 1 if it holds its
-- unique key, wait, attempts}, where the last two may be nil.

-- Returns the description, and the bytes that were read for it. With `small`, a large job's record
-- comes without its payload. The caller may pass a record that it has read already.
local function describe(id, state, time, small, record)
  local mark = mark_of(id)
  local cut = small and mark.size
  record = record or call('HGET', cut and mark.head and heads or jobs, id) or ''
  local bytes = #record
  if cut then record = string.match(record, '^[^\n]*\n[^\n]*\n') or '' end
  local _, name = key_of(mark)
  local holds = name and call('HGET', holders, name) == id
  local wait = (state == 'waiting' or state == 'failed') and call('HGET', waits, id)
  local text = next(mark) and cjson.encode(mark) or ''
  local its_attempts = mark.attempts_size and call('HGET', attempts, id) or false
  bytes = bytes + #text + (mark.attempts_size or 0)
  return {id, state, time, record, text, holds and 1 or 0, wait, its_attempts}, bytes
end

-- Describes those of the jobs that are stored and for which `accept(id, place)` is true. Returns
-- {descriptions, the ids that are left for another call because so much has been read}.
local function describe_ids(ids, small, accept)
  local places, found, left = locate(ids), {}, {}
  local room = 6 * 2 ^ 20 -- This is enough for BATCH jobs with small payloads.
  for _, id in ipairs(ids) do
    local place = places[id]
    if place and room <= 0 then
      left[#left + 1] = id
    elseif place and accept(id, place) then
      local job, bytes = describe(id, place.state, place.time, small)
      found[#found + 1], room = job, room - bytes
    end
  end
  return {found, left}
end

-- Store jobs whose ids are new, and whose keys are free. If all are plain, it needs only base.lua.
--
-- ARGV[2]   the format, once the queue is in the list of queues; else ''
-- ARGV[3]   '', or JSON: by position from 0, {mark, delay, at, failed} for the jobs that are not plain
-- ARGV[4..] ids and records in turn
-- Returns   0 if the queue must be listed first, and nothing was stored; else {id, holder} for each
--           duplicate, or 1 if there is none

if ARGV[2] ~= '' then
  call('HSET', meta, 'format', ARGV[2])
elseif call('HEXISTS', meta, 'format') == 0 then
  return 0
end

local special = ARGV[3] ~= '' and cjson.decode(ARGV[3])
local plain, count, stamp, duplicates = {}, 0, digits(now), {}
for i = 4, #ARGV, 2 do
  local id = ARGV[i]
  local job = special and special[tostring(i / 2 - 2)]
  if not job then
    if call('HSETNX', jobs, id, ARGV[i + 1]) == 1 then
      plain[count + 1], plain[count + 2], count = stamp, id, count + 2
    end
  elseif call('HEXISTS', jobs, id) == 0 then
    local holder = store(id, ARGV[i + 1], job)
    if holder then duplicates[#duplicates + 1] = {id, holder} end
  end
end
if count > 0 then join_line('0', plain) end
if special then save_groups() end
return #duplicates > 0 and duplicates or 1

-- Store jobs whose ids are new.
--
-- ARGV[2]   the format, once the queue is in the list of queues; else ''
-- ARGV[3]   '', or JSON: by position from 0, {mark, delay, at, failed} for the jobs that are not plain
-- ARGV[4..] ids and records in turn
-- Returns   0 if the queue must be listed first, and nothing was stored; else 1

if ARGV[2] ~= '' then
  call('HSET', meta, 'format', ARGV[2])
elseif call('HEXISTS', meta, 'format') == 0 then
  return 0
end

local special = ARGV[3] ~= '' and cjson.decode(ARGV[3])
local plain, count, stamp = {}, 0, digits(now)
for i = 4, #ARGV, 2 do
  local id = ARGV[i]
  if call('HSETNX', jobs, id, ARGV[i + 1]) == 1 then
    local job = special and special[tostring(i / 2 - 2)]
    if job then
      save_mark(id, job.mark)
      local time = job.at or now + job.delay
      if job.failed then call('ZADD', failed, time, id) else make_due(id, job.mark, time) end
    else
      plain[count + 1], plain[count + 2], count = stamp, id, count + 2
    end
  end
end
if count > 0 then join_line(0, plain) end
return 1

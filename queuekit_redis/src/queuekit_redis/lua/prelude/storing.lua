-- Stores a job that is not plain, and whose id is new.

-- `job` is {mark, delay, at, failed}. Returns the id of the job that holds its key, if another does.
local function store(id, record, job)
  local mark, holder = job.mark, nil
  local mode = mark.key and not job.failed and string.sub(mark.key, 1, 1)
  if mode and mode ~= 'x' and call('HSETNX', holders, string.sub(mark.key, 2), id) == 0 then
    holder = call('HGET', holders, string.sub(mark.key, 2))
    local old = mode == 'd' and mark_of(holder)
    if not old or string.sub(old.key, 1, 1) == 'f' then return holder end
    if call('ZREM', delayed, holder) == 0 then leave_line(holder, old) end
    id = holder
  end
  call('HSET', jobs, id, record)
  if holder or next(mark) then save_mark(id, mark) end
  if mark.group then
    local _, group, limits = group_of(mark.group)
    if group then group.limits = limits end
  end
  local time = job.at or now + job.delay
  if job.failed then call('ZADD', failed, time, id) else make_due(id, mark, time) end
  return holder
end

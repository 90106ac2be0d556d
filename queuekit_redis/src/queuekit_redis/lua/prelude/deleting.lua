-- Deletes what is stored under jobs' ids.

-- Deletes up to BATCH jobs that are in no sorted set any more, but not their signals.
local function delete_records(ids)
  call('HDEL', jobs, unpack(ids))
  -- Only a job with a mark has attempts or a head.
  if exists(marks) and call('HDEL', marks, unpack(ids)) > 0 then
    if exists(attempts) then call('HDEL', attempts, unpack(ids)) end
    if exists(heads) then call('HDEL', heads, unpack(ids)) end
  end
end

local function delete_jobs(ids)
  if ids[1] then
    delete_records(ids)
    delete_signals(ids)
  end
end

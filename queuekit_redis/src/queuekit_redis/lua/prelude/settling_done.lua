-- The parts of a settlement that most consist of: jobs that are done, and their results.
-- `plan` is a `Plan`: see encoding.py.

local plan = cjson.decode(ARGV[2])
local stale, newly_cancelled, missing, taken = {}, {}, {}, {}
local emptied = {} -- The tokens whose jobs are all done.
local done_cancelled = {} -- The ids of the jobs that are done and cancelled.

local function check_done(any_cancelled)
  local known = plan.known_cancelled or {}
  for token, ids in pairs(plan.done) do
    local members, held, count = call('ZRANGE', base .. 'lease:' .. token, '0', '-1'), {}, 0
    for i = 1, #members do held[members[i]] = true end
    for i = 1, #ids do
      local id = ids[i]
      if held[id] then
        held[id], count = false, count + 1
      else
        stale[#stale + 1] = id
      end
    end
    emptied[token] = count == #members
    for i, listed in ipairs(any_cancelled and call('HMGET', cancelled, unpack(ids)) or {}) do
      if listed and held[ids[i]] == false then
        local list = known[ids[i]] and done_cancelled or newly_cancelled
        list[#list + 1] = ids[i]
      end
    end
  end
end

local function check_exclusive()
  for i, lifetime in ipairs(lifetimes_of(plan.exclusive)) do
    if lifetime then taken[#taken + 1] = plan.exclusive[i] end
  end
end

local function delete_done()
  for token, ids in pairs(plan.done) do
    if emptied[token] then
      call('DEL', base .. 'lease:' .. token)
      call('ZREM', leases, token)
    else
      call('ZREM', base .. 'lease:' .. token, unpack(ids))
    end
    delete_jobs(ids)
  end
end

local function keep_results()
  local ends = {} -- The text of each end, by lifetime.
  for _, result in ipairs(plan.results) do
    local id, lifetime = result[1], result[2]
    if lifetime > 0 then
      ends[lifetime] = ends[lifetime] or digits(now + lifetime)
      later('HSET', results, id, ARGV[result[3]])
      later('ZADD', result_ends, ends[lifetime], id)
    else
      later('HDEL', results, id)
      later('ZREM', result_ends, id)
    end
  end
end

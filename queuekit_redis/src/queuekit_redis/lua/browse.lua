-- A page of the jobs in one state.
--
-- ARGV[2..5] the state, the offset, the most jobs, the most bytes
-- Returns    a list of {id, state, time, record, mark}

local state, skip, limit, room = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local page = {}
for _, run in ipairs(runs_of(state)) do
  local count = math.min(run[3] - skip, limit - #page)
  if count > 0 then
    local from = run[2] + skip
    local scored = call('ZRANGE', run[1], from, from + count - 1, 'WITHSCORES')
    for i = 1, #scored, 2 do
      local job = describe(scored[i], state, run[4] or scored[i + 1])
      page[#page + 1] = job
      room = room - #(job[4] or '')
      if room <= 0 then return page end
    end
  end
  skip = math.max(skip - run[3], 0)
end
return page

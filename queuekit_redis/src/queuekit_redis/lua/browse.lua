-- A page of the jobs in one state.
--
-- ARGV[2..5] the state, the offset, the most jobs, the most bytes
-- Returns    a list of {id, state, time, record, mark, holds its key}

local state, skip, limit, room = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local page = {}

local function read(key, first, size, deadline)
  local count = math.min(size - skip, limit - #page)
  if count > 0 and room > 0 then
    local scored = call('ZRANGE', key, first + skip, first + skip + count - 1, 'WITHSCORES')
    for i = 1, #scored, 2 do
      local job = describe(scored[i], state, deadline or scored[i + 1])
      page[#page + 1] = job
      room = room - #(job[4] or '')
      if room <= 0 then break end
    end
  end
  skip = math.max(skip - size, 0)
end

for _, run in ipairs(runs_of(state)) do read(unpack(run)) end
for rank = 0, state == 'ready' and call('ZCARD', turns) - 1 or -1 do
  if #page >= limit or room <= 0 then break end
  local key = base .. 'ready:' .. call('ZRANGE', turns, rank, rank)[1]
  read(key, 0, call('ZCARD', key))
end
return page

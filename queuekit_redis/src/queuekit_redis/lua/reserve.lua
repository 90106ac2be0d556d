-- Takes expired leases back, makes due jobs ready, and leases the first ready ones.
--
-- ARGV[2..6] the most jobs, the most bytes, the token, the length of the lease, the margin
-- Returns    {time to wait} if there is no job, or else {time to wait, ids, records, marks, attempts,
--            now, shared times, other times, counted}. `marks` and `attempts` may be empty if no job
--            has any. The times are those at which the jobs became ready: first a list of {time, the
--            number of jobs that share it}, and then the rest in one text. `counted` lists {name,
--            the time until which its jobs count} for the groups that have a rate.

if is_paused() then return {-1} end
run_even_if_full()
local limit, room, token = tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local GROUPS_A_ROUND, MOST_ROUNDS = 100, 20
local LARGE_ATTEMPTS = 4096 -- Smaller ones do not count against the bytes, as small payloads do not.

local returned = 0
for _, expired in ipairs(call('ZRANGEBYSCORE', leases, '-inf', now_digits, 'LIMIT', '0', '1000')) do
  returned = returned + take_back(expired, true)
  if returned >= BATCH then break end
end

-- Makes the due jobs of a sorted set ready, and returns their ids.
local function promote(key)
  local due, times = unzip(call('ZRANGEBYSCORE', key, '-inf', now, 'WITHSCORES', 'LIMIT', 0, BATCH))
  load_marks(due)
  for i, id in ipairs(due) do make_ready(id, mark_of(id), times[i]) end
  if due[1] then call('ZREMRANGEBYRANK', key, 0, #due - 1) end
  return due
end

if call('EXISTS', delayed, deadlines, resting) > 0 then
  promote(delayed)
  for _, id in ipairs(promote(deadlines)) do later('HDEL', waits, id) end
  load_groups(call('ZRANGEBYSCORE', resting, '-inf', now, 'LIMIT', 0, BATCH))
end
for name, group in pairs(loaded) do
  if group then review(name, group) end
end
flush_all()

local lease, marked = base .. 'lease:' .. token, exists(marks)
local ids, found, taken, any_attempts, counted = {}, {}, 0, false, {}
local shared_times, other_times, key_names, key_ids = {}, {}, {}, {}

-- Numbers as text, since Redis is slow to format one.
local whole = setmetatable({}, {__index = function(known, n)
  known[n] = tostring(n)
  return known[n]
end})

-- Whether a reserve must decode this mark. Searching its text is much faster than that.
local function matters(mark)
  local find = string.find
  return find(mark, 'size":', 1, true) or find(mark, '"key":', 1, true)
    or find(mark, '"cancelled":', 1, true)
end

-- How many of these jobs fit. Notes their marks, and the keys that they are to let go of.
local function admit(first)
  for i, stored in ipairs(marked and call('HMGET', marks, unpack(first)) or {}) do
    found[taken + i] = stored
    if stored and matters(stored) then
      local mark = cjson.decode(stored)
      local mode, name = key_of(mark)
      if mode == 'd' and call('HGET', holders, name) == first[i] then later('HSET', blockers, name, first[i]) end
      if mode and mode ~= 'f' then key_names[#key_names + 1], key_ids[#key_ids + 1] = name, first[i] end
      if mark.cancelled then list_cancelled(first[i], mark) end
      local size = mark.attempts_size
      any_attempts = any_attempts or size
      room = room - (mark.size or 0) - (size and size > LARGE_ATTEMPTS and size or 0)
      if room <= 0 then return i end
    end
  end
  return #first
end

-- Notes the times of the lease's first `count` jobs. Redis is slow to format a score, but the jobs
-- of one push share theirs, so it is read only once for each long run of them.
local function note_times(count)
  local noted, length = 0, count
  while noted < count and (length >= 10 or #shared_times < 2) do
    local time = call('ZRANGE', lease, whole[noted], whole[noted], 'WITHSCORES')[2]
    length = count - noted > 1 and call('ZCOUNT', lease, time, time) or 1
    shared_times[#shared_times + 1], noted = {time, length}, noted + length
  end
  if noted < count then
    other_times = select(2, unzip(call('ZRANGE', lease, noted, -1, 'WITHSCORES')))
  end
end

-- Leases up to `most` jobs of a line, which may be `alone` in filling the lease so far. Returns
-- their number, and whether the line has more.
local function take(line, most, alone)
  local key = base .. 'ready:' .. line
  local first, times
  if alone then
    first = call('ZRANGE', key, '0', whole[most])
  else
    first, times = unzip(call('ZRANGE', key, '0', whole[most], 'WITHSCORES'))
  end
  local size = #first
  first[most + 1] = nil
  local count = size > 0 and admit(first) or 0
  if alone and count > 0 then
    call('ZRANGESTORE', lease, key, '0', whole[count - 1])
    note_times(count)
  end
  for i = 1, count do
    ids[taken + i] = first[i]
    if times then
      other_times[#other_times + 1] = times[i]
      later('ZADD', lease, times[i], first[i])
    end
  end
  taken = taken + count
  if count > 0 then call('ZREMRANGEBYRANK', key, '0', whole[count - 1]) end
  if count == size then close_line(line) end
  return count, count < size
end

local function take_from_group(line, name, most)
  local group = loaded[name]
  local allowed = group and allowance(group) or math.huge
  local count, more = 0, true
  if allowed > 0 then count, more = take(line, math.min(most, allowed)) end
  grouped = grouped - count
  local counted_until = group and count > 0 and note_starts(group, count, now + ARGV[6])
  if counted_until then counted[#counted + 1] = {name, counted_until} end
  if count == allowed then
    set_blocked(name, group, true)
  elseif more then
    moved[line] = back_of(string.match(line, '^[^:]+'))
  end
end

-- The lines of the most urgent level whose turn it is, and whether any group has jobs to give.
-- `plain` is the most urgent line without a group, which is a number where the others are text.
local function whose_turn(plain, most)
  save_turns()
  local page = call('ZRANGEBYSCORE', turns, '-inf', '(' .. BLOCKED_SCORE, 'WITHSCORES', 'LIMIT', 0, most)
  if #page == 0 then return {plain} end
  local its_score = plain and -plain * LEVEL + tonumber(call('HGET', meta, 'plain') or 0) or math.huge
  local level_ends = (math.floor(math.min(tonumber(page[2]), its_score) / LEVEL) + 1) * LEVEL
  local round = {}
  for i = 1, #page + 1, 2 do
    local score = tonumber(page[i + 1]) or math.huge
    if its_score <= score and its_score < level_ends then
      round[#round + 1], its_score = plain, math.huge
    end
    if score < level_ends then round[#round + 1] = page[i] end
  end
  round[most + 1] = nil
  return round, true
end

local rounds = 0
while taken < limit and room > 0 and rounds < MOST_ROUNDS do
  local plain = tonumber(call('ZRANGE', lines, 0, 0)[1])
  local round, shared = whose_turn(plain, math.min(limit - taken, GROUPS_A_ROUND))
  if #round == 0 then break end
  local each = math.floor((limit - taken) / #round)
  local names, name_of = {}, {}
  for _, line in ipairs(round) do
    if line ~= plain then
      name_of[line] = string.match(line, ':(.*)')
      names[#names + 1] = name_of[line]
    end
  end
  load_groups(names)
  for _, line in ipairs(round) do
    if room <= 0 then break end
    if line == plain then
      take(line, each, taken == 0 and not shared)
      if shared then call('HSET', meta, 'plain', digits(next_turn())) end
    else
      take_from_group(line, name_of[line], each)
    end
  end
  if shared then rounds = rounds + 1 end
end

free_keys(key_names, key_ids)
finish()
if taken == 0 then return {time_to_wait()} end
call('ZADD', leases, now + ARGV[5], token)
local records = call('HMGET', jobs, unpack(ids))
local texts = any_attempts and call('HMGET', attempts, unpack(ids)) or {}
other_times = table.concat(other_times, ' ')
return {time_to_wait(), ids, records, found, texts, now, shared_times, other_times, counted}

-- Take expired leases back, promote due jobs, and lease the first ready ones.
--
-- ARGV[2..5] the most jobs, the most bytes, the token, the length of the lease
-- Returns    {time to wait, ids, records, marks, the longest wait}; marks is empty if no job has one

if is_paused() then return {-1, {}, {}, {}, 0} end
run_even_if_full()
local limit, room, token = tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local GROUPS_A_ROUND, MOST_ROUNDS = 100, 20

local returned = 0
for _, expired in ipairs(call('ZRANGEBYSCORE', leases, '-inf', now, 'LIMIT', 0, BATCH)) do
  returned = returned + take_back(expired, true)
  if returned >= BATCH then break end
end

local due = call('ZRANGEBYSCORE', delayed, '-inf', now, 'WITHSCORES', 'LIMIT', 0, BATCH)
for i = 1, #due, 2 do make_ready(due[i], mark_of(due[i]), due[i + 1]) end
if #due > 0 then call('ZREMRANGEBYRANK', delayed, 0, #due / 2 - 1) end

load_groups(call('ZRANGEBYSCORE', resting, '-inf', now, 'LIMIT', 0, BATCH))
for name, group in pairs(loaded) do
  if group then review(name, group) end
end

local lease, marked = base .. 'lease:' .. token, call('EXISTS', marks) == 1
local ids, found, taken = {}, {}, 0
local entries, key_names, key_ids = {}, {}, {}

-- Numbers as text, since Redis is slow to format one.
local whole = setmetatable({}, {__index = function(known, n)
  known[n] = tostring(n)
  return known[n]
end})

-- How many of these jobs fit. Notes their marks, and the keys that they are to let go of.
local function admit(first)
  for i, mark in ipairs(marked and call('HMGET', marks, unpack(first)) or {}) do
    found[taken + i] = mark
    if mark and (string.find(mark, '"size":', 1, true) or string.find(mark, '"key":', 1, true)) then
      mark = cjson.decode(mark)
      if mark.key and string.sub(mark.key, 1, 1) ~= 'f' then
        key_names[#key_names + 1], key_ids[#key_ids + 1] = string.sub(mark.key, 2), first[i]
      end
      room = room - (mark.size or 0)
      if room <= 0 then return i end
    end
  end
  return #first
end

-- Lease up to `most` jobs of a line. Returns their number, and whether it has more.
local function take(line, most, alone)
  local key = base .. 'ready:' .. line
  local first, scored = {}, nil
  if alone then
    first = call('ZRANGE', key, 0, most)
  else
    scored = call('ZRANGE', key, '0', whole[most], 'WITHSCORES')
    for i = 1, #scored / 2 do first[i] = scored[2 * i - 1] end
  end
  local size = #first
  first[most + 1] = nil
  local count = size > 0 and admit(first) or 0
  if alone and count > 0 then call('ZRANGESTORE', lease, key, 0, count - 1) end
  for i = 1, count do
    ids[taken + i] = first[i]
    if scored then entries[#entries + 1], entries[#entries + 2] = scored[2 * i], first[i] end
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
  if group and count > 0 then note_starts(group, count) end
  if count == allowed then
    set_blocked(name, group, true)
  elseif more then
    moved[line] = back_of(string.match(line, '^[^:]+'))
  end
end

-- The lines of the most urgent level whose turn it is. The one without a group is a number.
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
      if shared then call('HSET', meta, 'plain', digits(next_ticket())) end
    else
      take_from_group(line, name_of[line], each)
    end
  end
  if shared then rounds = rounds + 1 end
end

save_groups()
if taken == 0 then return {time_to_wait(), {}, {}, {}, 0} end
free_keys(key_names, key_ids)
if #entries > 0 then call('ZADD', lease, unpack(entries)) end
call('ZADD', leases, now + ARGV[5], token)
return {time_to_wait(), ids, call('HMGET', jobs, unpack(ids)), found, now - first_score(lease)}

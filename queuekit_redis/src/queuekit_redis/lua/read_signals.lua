-- One step of a scan of some jobs' signals.
--
-- ARGV[2]  JSON: the ids
-- ARGV[3]  the score after which the first job's signals start: -1 for all, or 0 for all but its first
-- ARGV[4]  the most bytes
-- Returns  {{id, name, weight, value} for each signal, the id and the score to go on from}, without
--          the last two at the end

local ids, after, room = cjson.decode(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local summaries, page = summaries_of(ids), {}

-- Returns false if the page is full.
local function report(id, name, score, weight)
  if #page >= BATCH or room <= 0 then return false end
  local value = call('HGET', place_of_value(id, summaries[id], name))
  page[#page + 1], room, after = {id, name, weight, value}, room - #value, score
  return true
end

local function read(id, summary)
  if after < 0 and summary.first and not report(id, summary.first, 0, summary.first_weight) then
    return false
  end
  if summary.others == 0 then return true end
  local order, most = other_signals(id), BATCH + 1 - #page
  local others = call('ZRANGEBYSCORE', order, '(' .. digits(after), '+inf', 'WITHSCORES', 'LIMIT', 0, most)
  for i = 1, #others, 2 do
    local score = tonumber(others[i + 1])
    if not report(id, others[i], score, score % WEIGHTS) then return false end
  end
  return true
end

for _, id in ipairs(ids) do
  if summaries[id] and not read(id, summaries[id]) then return {page, id, after} end
  after = -1
end
return {page}

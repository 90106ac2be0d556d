-- Adds and consumes named signals. summaries.lua says how they are stored.

local function save_summary(id, summary)
  if summary.first or summary.others > 0 then
    later('HSET', signals, id, cmsgpack.pack(summary))
  else
    later('HDEL', signals, id)
  end
end

-- Takes a list of {id, name}. Returns the jobs' ids, their summaries, and for each job the weights
-- of those of the named signals that it has.
local function look_up_signals(wanted)
  local ids, names, weights = {}, {}, {}
  for _, signal in ipairs(wanted) do
    local id = signal[1]
    if not names[id] then ids[#ids + 1], names[id], weights[id] = id, {}, {} end
    names[id][#names[id] + 1] = signal[2]
  end
  local summaries = summaries_of(ids)
  for id, summary in pairs(summaries) do
    if summary.others > 0 then
      for i, score in ipairs(call('ZMSCORE', (other_signals(id)), unpack(names[id]))) do
        weights[id][names[id][i]] = score and score % WEIGHTS or nil
      end
    end
    if summary.first then weights[id][summary.first] = summary.first_weight end
  end
  return ids, summaries, weights
end

-- Stores a signal whose name is new, and returns the job's summary.
local function add_signal(id, summary, name, weight, value)
  summary = summary or {weight = 0, bytes = 0, others = 0, sequence = 0}
  summary.weight, summary.bytes = summary.weight + weight, summary.bytes + #value
  if summary.first then
    local order, values = other_signals(id)
    summary.others, summary.sequence = summary.others + 1, summary.sequence + 1
    later('ZADD', order, digits(summary.sequence * WEIGHTS + weight), name)
    later('HSET', values, name, value)
  else
    summary.first, summary.first_weight = name, weight
    later('HSET', first_signals, id, value)
  end
  save_summary(id, summary)
  return summary
end

-- The hash and the field that hold a signal's value.
local function place_of_value(id, summary, name)
  if summary.first == name then return first_signals, id end
  local _, values = other_signals(id)
  return values, name
end

-- Deletes those of a list of {id, name} that are stored.
local function consume_signals(consumed)
  local _, summaries, weights = look_up_signals(consumed)
  for _, signal in ipairs(consumed) do
    local id, name = signal[1], signal[2]
    local summary, weight = summaries[id], weights[id][name]
    if weight then
      local key, field = place_of_value(id, summary, name)
      weights[id][name] = nil
      -- This read need not wait for the buffered writes, which are to other fields.
      summary.bytes = summary.bytes - redis.call('HSTRLEN', key, field)
      summary.weight = summary.weight - weight
      later('HDEL', key, field)
      if summary.first == name then
        summary.first, summary.first_weight = nil, nil
      else
        summary.others = summary.others - 1
        later('ZREM', (other_signals(id)), name)
      end
    end
  end
  for id, summary in pairs(summaries) do save_summary(id, summary) end
end

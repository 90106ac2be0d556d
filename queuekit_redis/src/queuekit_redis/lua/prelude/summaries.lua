-- How a job's named signals are stored.
--
-- Most jobs get one signal. It is kept in hashes that the queue's jobs share, so that one command
-- serves a thousand jobs. A job's other signals have two keys of their own, so that they can be
-- deleted in one step however many they are.
--
-- A job with signals has a summary: {weight, bytes} of them all, the name of the `first` with its
-- `first_weight`, the number of `others`, and the `sequence` number of the last of those. The score
-- of another signal is its sequence number times WEIGHTS, plus its weight.

local WEIGHTS = 2 ^ 20

local function other_signals(id)
  return base .. 'signals:' .. id, base .. 'signal_values:' .. id
end

-- The summaries of those of up to BATCH jobs that have signals, by id.
local function summaries_of(ids)
  local found = {}
  if ids[1] and exists(signals) then
    for i, stored in ipairs(call('HMGET', signals, unpack(ids))) do
      if stored then found[ids[i]] = cmsgpack.unpack(stored) end
    end
  end
  return found
end

local function delete_signals(ids)
  for id, summary in pairs(summaries_of(ids)) do
    later('HDEL', signals, id)
    later('HDEL', first_signals, id)
    if summary.others > 0 then
      local order, values = other_signals(id)
      call('UNLINK', order)
      call('UNLINK', values)
    end
  end
end

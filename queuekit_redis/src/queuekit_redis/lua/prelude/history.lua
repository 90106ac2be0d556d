-- The blocks of history, which are kept under the main queue.
--
-- An entry of the index is "<key> <size> <first id> <last id>". All scores are 0, so the entries
-- are in the order of their keys.

local history = main .. 'history'
local block_summaries, block_data = history .. '_summaries', history .. '_data'

local function count_history(bytes)
  if call('HINCRBY', main .. 'meta', 'history_bytes', bytes) == 0 then
    call('HDEL', main .. 'meta', 'history_bytes')
  end
end

local function entry_of(key)
  return call('ZRANGE', history, '[' .. key .. ' ', '(' .. key .. '!', 'BYLEX')[1]
end

local function add_block(entry, summary, data)
  local key, size = string.match(entry, '^(%S+) (%d+)')
  if call('HSETNX', block_data, key, data) == 1 then
    call('HSET', block_summaries, key, summary)
    call('ZADD', history, '0', entry)
    count_history(size)
  end
end

-- Deletes up to BATCH blocks, given their different entries, which are all stored.
local function delete_blocks(entries)
  if not entries[1] then return end
  local keys, bytes = {}, 0
  for i, entry in ipairs(entries) do
    local key, size = string.match(entry, '^(%S+) (%d+)')
    keys[i], bytes = key, bytes + size
  end
  call('ZREM', history, unpack(entries))
  call('HDEL', block_summaries, unpack(keys))
  call('HDEL', block_data, unpack(keys))
  count_history(digits(-bytes))
end

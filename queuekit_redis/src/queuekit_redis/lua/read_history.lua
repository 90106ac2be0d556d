-- Reads blocks of a main queue's history, in turn, until it has read enough bytes.
--
-- ARGV[2]   'summary' to read the summaries of index entries, or 'data' to read the data of keys
-- ARGV[3]   the most bytes
-- ARGV[4..] the entries or the keys
-- Returns   for each that it has got to: the value, or nil if the block is gone

local room, values = tonumber(ARGV[3]), {}
for i = 4, #ARGV do
  local value
  if ARGV[2] == 'data' then
    value = call('HGET', block_data, ARGV[i])
  else
    -- A block that has replaced it under the same key has another entry.
    value = call('ZSCORE', history, ARGV[i]) and call('HGET', block_summaries, string.match(ARGV[i], '^%S+'))
  end
  values[i - 3], room = value, room - #(value or '')
  if room <= 0 then break end
end
return values

-- A page of the index of a main queue's history.
--
-- ARGV[2]  the most entries
-- ARGV[3]  'oldest' for the first entries, or 'newest' for the last ones, in descending order
-- ARGV[4]  for 'newest': '', or a key that they must come before
-- Returns  {the size of the queue's whole history, the entries as lines of one text}

local entries
if ARGV[3] == 'oldest' then
  entries = call('ZRANGE', history, '-', '+', 'BYLEX', 'LIMIT', '0', ARGV[2])
else
  local from = ARGV[4] == '' and '+' or '(' .. ARGV[4]
  entries = call('ZRANGE', history, from, '-', 'BYLEX', 'REV', 'LIMIT', '0', ARGV[2])
end
return {tonumber(call('HGET', main .. 'meta', 'history_bytes') or 0), table.concat(entries, '\n')}

-- Makes a main queue refuse writes until it is listed again, if it and its side queue are unused.
--
-- Returns  nil if they are in use, or else {the bytes of its history, the first entries of that
--          index, the last one, the ids of its first results, when the first of those expires}

for _, in_use in ipairs(read_both(function() return is_paused() or is_in_use() end)) do
  if in_use then return false end
end
run_even_if_full()
local meta, SAMPLE = main .. 'meta', 200
local bytes, first_end = tonumber(call('HGET', meta, 'history_bytes') or 0), first_score(result_ends)
call('DEL', side .. 'meta')
if bytes == 0 and not first_end then
  call('DEL', meta)
else
  call('HDEL', meta, 'format', 'listing')
  call('HINCRBY', meta, 'unlistings', 1)
end
local entries, last = call('ZRANGE', history, 0, SAMPLE), call('ZRANGE', history, -1, -1)[1]
return {bytes, entries, last or '', call('ZRANGE', result_ends, 0, SAMPLE), first_end or 0}

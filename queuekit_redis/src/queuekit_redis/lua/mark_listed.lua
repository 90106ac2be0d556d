-- The first and the last step of listing a main queue: see `Store.register`.
--
-- ARGV[2..3] 'begin' or 'end'; a token
-- Returns    at the beginning, the token with which to end

run_even_if_full()
local meta = main .. 'meta'
if ARGV[2] == 'begin' then
  call('HSETNX', meta, 'listing', ARGV[3])
  return call('HGET', meta, 'listing')
end
if call('HGET', meta, 'listing') == ARGV[3] then
  call('HDEL', meta, 'listing')
  call('HSET', meta, 'format', '1')
end

-- Makes delayed jobs due now. The next reserve moves them into their lines.
--
-- ARGV[2..] ids
-- Returns   the ids that were delayed

run_even_if_full()
local delayed, time, ended = base .. 'delayed', digits(now), {}
for i = 2, #ARGV do
  if tonumber(call('ZSCORE', delayed, ARGV[i]) or now) > now then
    call('ZADD', delayed, time, ARGV[i])
    ended[#ended + 1] = ARGV[i]
    wake()
  end
end
return ended

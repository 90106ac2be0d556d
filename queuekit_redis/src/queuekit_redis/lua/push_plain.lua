-- Stores jobs that have no mark and are ready at once, unless their ids are taken.
--
-- ARGV[2..] ids and records in turn
-- Returns   UNLISTED or DONE

if not is_listed() then return UNLISTED end

local jobs, entries, count, time = base .. 'jobs', {}, 0, digits(now)
for i = 2, #ARGV, 2 do
  if call('HSETNX', jobs, ARGV[i], ARGV[i + 1]) == 1 then
    entries[count + 1], entries[count + 2], count = time, ARGV[i], count + 2
  end
end
if count > 0 then
  call('ZADD', base .. 'ready:0', unpack(entries))
  if call('ZADD', base .. 'lines', '0', '0') == 1 then wake() end
end
return DONE

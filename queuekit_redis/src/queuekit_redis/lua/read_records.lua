-- Runs on the shared hash tag.
--
-- ARGV[2]   the kind
-- ARGV[3..] keys, or none for all
-- Returns   {key, value, age} for each record that has not expired

local records, found = base .. 'records:' .. ARGV[2], {}
local all = #ARGV == 2 and call('HGETALL', records) or {}
for i = 1, #all, 2 do report_record(found, all[i], all[i + 1]) end
for i = 3, #ARGV do report_record(found, ARGV[i], call('HGET', records, ARGV[i])) end
return found

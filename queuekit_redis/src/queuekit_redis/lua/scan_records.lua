-- One step of a scan of the records of one kind. Runs on the shared hash tag.
--
-- ARGV[2..4] the kind; the cursor, which is '0' at the start; the most bytes
-- Returns    {the next cursor or '0', {key, value, age} for each record that has not expired}

local cursor, keys, values = page_of_hash(base .. 'records:' .. ARGV[2], ARGV[3], tonumber(ARGV[4]))
local found = {}
for i, key in ipairs(keys) do report_record(found, key, values[i]) end
return {cursor, found}

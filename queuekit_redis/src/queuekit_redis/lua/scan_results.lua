-- One step of a scan of a main queue's results.
--
-- ARGV[2..3] the cursor, which is '0' at the start; the most bytes
-- Returns    {the next cursor or '0', {id, value, how much longer it is kept} for each result}

local cursor, ids, values = page_of_hash(results, ARGV[2], tonumber(ARGV[3]))
local found = {}
for i, lifetime in ipairs(lifetimes_of(ids)) do
  if lifetime then found[#found + 1] = {ids[i], values[i], lifetime} end
end
return {cursor, found}

-- ARGV[2]  JSON: the ids
-- Returns  {id, value, how much longer it is kept} for each result that has not expired

local ids, found = cjson.decode(ARGV[2]), {}
for i, lifetime in ipairs(lifetimes_of(ids)) do
  if lifetime then found[#found + 1] = {ids[i], call('HGET', results, ids[i]), lifetime} end
end
return found

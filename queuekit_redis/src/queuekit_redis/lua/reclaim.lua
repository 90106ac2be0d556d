-- Takes back the leases whose token has a prefix.
--
-- ARGV[2..3] the prefix; '1' to count a crash
-- Returns    the number of jobs; call again if that is a full batch

run_even_if_full()
local returned = 0
for _, token in ipairs(call('ZRANGE', leases, 0, -1)) do
  if string.sub(token, 1, #ARGV[2]) == ARGV[2] then
    returned = returned + take_back(token, ARGV[3] == '1')
    if returned >= BATCH then break end
  end
end
finish()
return returned

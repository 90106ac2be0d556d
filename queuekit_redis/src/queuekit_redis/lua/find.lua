-- ARGV[2..] ids
-- Returns   {id, state, time, record, mark, holds its key} for each that is stored

local found = {}
for i = 2, #ARGV do
  if call('HEXISTS', jobs, ARGV[i]) == 1 then
    local state, time = locate(ARGV[i], mark_of(ARGV[i]))
    if state then found[#found + 1] = describe(ARGV[i], state, time) end
  end
end
return found

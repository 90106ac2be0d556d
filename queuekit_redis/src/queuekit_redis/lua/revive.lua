-- Make failed jobs ready, without their attempts.
--
-- ARGV[2..] ids
-- Returns   the ids that were failed

run_even_if_full()
local revived = {}
for i = 2, #ARGV do
  local id = ARGV[i]
  if call('ZREM', failed, id) == 1 then
    local mark = mark_of(id)
    mark.history, mark.place = nil, nil
    save_mark(id, mark)
    make_ready(id, mark, now)
    revived[#revived + 1] = id
  end
end
save_groups()
return revived

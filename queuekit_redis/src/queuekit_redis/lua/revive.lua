-- Makes failed jobs ready. A job that its wait's deadline has failed is not among them.
--
-- ARGV[2..] ids in turn with their new attempts as JSON, or '' for none
-- Returns   the ids that were failed

run_even_if_full()
local revived, texts = {}, {}
for i = 2, #ARGV, 2 do
  if call('ZREM', failed, ARGV[i]) == 1 then
    revived[#revived + 1], texts[ARGV[i]] = ARGV[i], ARGV[i + 1] ~= '' and ARGV[i + 1] or nil
  end
end
load_marks(revived)
for _, id in ipairs(revived) do
  local mark = mark_of(id)
  save_attempts(id, mark, texts[id])
  mark.place = nil
  save_mark(id, mark)
  make_ready(id, mark, now)
end
finish()
return revived

-- Makes failed jobs ready. A job that its wait's deadline has failed is not among them.
--
-- ARGV[2]  JSON: the new attempts, or null, by id
-- Returns  the ids that were failed

run_even_if_full()
local wanted, revived = cjson.decode(ARGV[2]), {}
for id in pairs(wanted) do
  if call('ZREM', failed, id) == 1 then revived[#revived + 1] = id end
end
load_marks(revived)
for _, id in ipairs(revived) do
  local mark = mark_of(id)
  mark.history, mark.place = wanted[id] ~= cjson.null and wanted[id] or nil, nil
  save_mark(id, mark)
  make_ready(id, mark, now)
end
finish()
return revived

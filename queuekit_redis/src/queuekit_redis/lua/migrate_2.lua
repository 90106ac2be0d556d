-- One step of the migration to format 2, which gives each large job its entry in `heads`, and moves
-- attempts out of the marks.
--
-- ARGV[2..3] the cursor, which is '0' at the start; the most bytes
-- Returns    the cursor to go on from, or nil at the end

run_even_if_full()
local room = tonumber(ARGV[3])
local cursor, ids, stored = page_of_hash(marks, ARGV[2], room)
for i, id in ipairs(ids) do
  local mark = cjson.decode(stored[i])
  local needs_head = mark.size and not mark.head
  if needs_head or mark.history then
    if room <= 0 then
      flush_all()
      return ARGV[2] -- The next step reads this page again, and skips what has been done.
    end
    if needs_head then
      save_head(id, mark, call('HGET', jobs, id) or '')
      room = room - mark.size
    end
    if mark.history then save_attempts(id, mark, cjson.encode(mark.history)) end
    save_mark(id, mark)
  end
end
flush_all()
return cursor ~= '0' and cursor

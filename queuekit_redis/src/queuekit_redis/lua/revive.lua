-- Makes failed jobs ready, with their unique keys. A job that its wait's deadline has failed is not
-- among them.
--
-- ARGV[2..] ids in turn with their new attempts as JSON, or '' for none
-- Returns   the ids that were revived

run_even_if_full()
local ids, revived = {}, {}
for i = 2, #ARGV, 2 do ids[#ids + 1] = ARGV[i] end
load_marks(ids)
for i, was_failed in ipairs(ids[1] and call('ZMSCORE', failed, unpack(ids)) or {}) do
  local id, text, mark = ids[i], ARGV[2 * i + 1], mark_of(ids[i])
  local mode, name = key_of(mark)
  local wants_key = was_failed and mode and mode ~= 'x' and not mark.cancelled
  local has_key = wants_key and call('HSETNX', holders, name, id) == 1
  if was_failed and (has_key or not wants_key or mode == 's') then
    revived[#revived + 1] = id
    later('ZREM', failed, id)
    save_attempts(id, mark, text ~= '' and text or nil)
    mark.place = nil
    save_mark(id, mark)
    if not (has_key and block(id, mark, now)) then make_ready(id, mark, now) end
  end
end
finish()
return revived

-- Deletes those of some blocks of a main queue's history that are still stored.
--
-- ARGV[2..] their index entries
-- Returns   UNLISTED or DONE

if not is_listed() then return UNLISTED end
local stored = {}
for i, score in ipairs(call('ZMSCORE', history, unpack(ARGV, 2))) do
  if score then stored[#stored + 1] = ARGV[i + 1] end
end
delete_blocks(stored)
return DONE

-- Deletes blocks of a main queue's history and stores another, unless any of them is gone.
--
-- ARGV[2]    JSON: different keys
-- ARGV[3..5] the new block's index entry, summary and data, if there is one
-- Returns    UNLISTED, FULL, DONE, or {} if a block is gone

local entries = {}
for i, key in ipairs(cjson.decode(ARGV[2])) do
  entries[i] = entry_of(key)
  if not entries[i] then return {} end
end
if (ARGV[3] or entries[1]) and not is_listed() then return UNLISTED end
if ARGV[3] and not entries[1] and is_full() then return FULL end
run_even_if_full()
delete_blocks(entries)
if ARGV[3] then add_block(ARGV[3], ARGV[4], ARGV[5]) end
return DONE

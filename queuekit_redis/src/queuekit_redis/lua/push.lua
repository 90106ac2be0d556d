-- Stores any jobs whose ids are new, in a main queue and its side queue.
--
-- ARGV[2]   JSON: a list of `Additions`
-- ARGV[3..] the records
-- Returns   UNLISTED, FULL, DONE, or {id, the holder of its key} for each duplicate

if not is_listed() then return UNLISTED end
if is_full() then return FULL end
add_all(cjson.decode(ARGV[2]))
finish()
return duplicates[1] and duplicates or DONE

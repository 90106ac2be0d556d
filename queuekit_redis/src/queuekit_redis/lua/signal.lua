-- Delivers signals to the jobs of a main queue and its side queue.
--
-- ARGV[2]   JSON: a list of `Additions`
-- ARGV[3..] the values
-- Returns   {the ids that are not stored, {id, the holder of its key} for each duplicate}

run_even_if_full()
add_all(cjson.decode(ARGV[2]))
finish()
return {absent, duplicates}

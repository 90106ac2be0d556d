-- Sets a field of the main queue's `meta`, or of the shared one, even if Redis is full.
--
-- ARGV[2..3] the field and its value
-- Returns    DONE

run_even_if_full()
call('HSET', main .. 'meta', ARGV[2], ARGV[3])
return DONE

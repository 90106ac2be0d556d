-- Lists a main queue, and stamps an empty store with its format. Runs on the shared hash tag.
--
-- ARGV[2..3] the format; the queue, or ''
-- Returns    the store's format

run_even_if_full()
local format = stamp_if_empty(ARGV[2])
if ARGV[3] ~= '' and format <= tonumber(ARGV[2]) then call('SADD', base .. 'queues', ARGV[3]) end
return format

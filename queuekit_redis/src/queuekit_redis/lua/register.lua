-- List a queue, and stamp a new store with its format. Runs on the shared hash tag.
--
-- ARGV[2..3] the format; the queue, or ''
-- Returns    the store's format

run_even_if_full()
call('HSETNX', meta, 'format', ARGV[2])
local format = tonumber(call('HGET', meta, 'format'))
if ARGV[3] ~= '' and format <= tonumber(ARGV[2]) then call('SADD', base .. 'queues', ARGV[3]) end
return format

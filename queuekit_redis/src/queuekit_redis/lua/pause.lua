-- Stops reserves for a time.
--
-- ARGV[2]  how long; 0 resumes
-- Returns  UNLISTED or DONE

if ARGV[2] ~= '0' and not is_listed() then return UNLISTED end
run_even_if_full()
if ARGV[2] == '0' then
  call('HDEL', KEYS[1], 'paused_until')
  wake()
else
  call('HSET', KEYS[1], 'paused_until', now + ARGV[2])
end
return DONE

-- The first and the last step of taking main queues off the list: see unlisting.py. Runs on the
-- shared hash tag.
--
-- ARGV[2..3] 'begin' or 'end'; a token
-- ARGV[4..]  the queues, each followed by what is to become of it at the end: 'listed', '' for
--            nothing, or its summary as a dormant queue

run_even_if_full()
local queues, leaving, dormant = base .. 'queues', base .. 'leaving', base .. 'dormant'
for i = 4, #ARGV, 2 do
  local queue, summary = ARGV[i], ARGV[i + 1]
  if ARGV[2] == 'begin' then
    if call('SREM', queues, queue) == 1 or call('HEXISTS', leaving, queue) == 1 then
      call('HSET', leaving, queue, ARGV[3])
    end
  elseif call('HGET', leaving, queue) == ARGV[3] then
    if summary == 'listed' then
      call('SADD', queues, queue)
    elseif summary == '' then
      call('HDEL', dormant, queue)
    else
      call('HSET', dormant, queue, summary)
    end
    call('HDEL', leaving, queue)
  end
end
if ARGV[2] == 'end' then call('HSET', KEYS[1], 'dormant_version', ARGV[3]) end

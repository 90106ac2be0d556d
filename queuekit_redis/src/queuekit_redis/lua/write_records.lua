-- Sets or deletes records, all or none, and drops some that have expired. Runs on the shared hash tag.
--
-- ARGV[2]   the format with which to stamp an empty store
-- ARGV[3..] for each: the kind, the key, the value, its lifetime (0 deletes, '' is for ever), and
--           what it must be now: '' for anything, '-' for missing, or '=' and the value
-- Returns   1 if they were written, else 0

run_even_if_full()
local ends = base .. 'ends'

for i = 3, #ARGV, 5 do
  if ARGV[i + 4] ~= '' then
    local value = open_record(call('HGET', base .. 'records:' .. ARGV[i], ARGV[i + 1]))
    if ARGV[i + 4] ~= (value and '=' .. value or '-') then return 0 end
  end
end

stamp_if_empty(ARGV[2])
local written = digits(now) .. ' '
for i = 3, #ARGV, 5 do
  local kind, key, lifetime = ARGV[i], ARGV[i + 1], ARGV[i + 3]
  local expires = lifetime == '' and '' or digits(now + lifetime)
  local name = kind .. '\n' .. key
  if lifetime == '0' then
    call('HDEL', base .. 'records:' .. kind, key)
  else
    call('HSET', base .. 'records:' .. kind, key, written .. expires .. ' ' .. ARGV[i + 2])
  end
  if lifetime == '' or lifetime == '0' then call('ZREM', ends, name) else call('ZADD', ends, expires, name) end
  if kind == 'command' then wake() end
end

local expired = call('ZRANGEBYSCORE', ends, '-inf', now, 'LIMIT', 0, 2 * BATCH)
for _, name in ipairs(expired) do
  local kind, key = string.match(name, '^([^\n]*)\n(.*)')
  call('HDEL', base .. 'records:' .. kind, key)
end
if #expired > 0 then call('ZREMRANGEBYRANK', ends, 0, #expired - 1) end
return 1

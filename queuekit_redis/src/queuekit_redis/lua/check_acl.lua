-- Tries commands on the key that never exists, and leaves nothing behind.
--
-- ARGV[2..] the commands
-- Returns   those that the user is denied

-- Redis checks the number of arguments, then the ACL, and only then what the arguments say.
local function is_denied(command)
  local arguments = {}
  while #arguments <= 4 do
    local reply = redis.pcall(command, unpack(arguments))
    local text = type(reply) == 'table' and reply.err or ''
    if not string.find(text, 'Wrong number of args', 1, true) then
      return string.find(text, "can't ") or string.find(text, 'ACL') or string.find(text, 'NOPERM')
    end
    arguments[#arguments + 1] = KEYS[2]
  end
end

if is_denied('DEL') then return {'DEL'} end
local denied = {}
for i = 2, #ARGV do
  if is_denied(ARGV[i]) then denied[#denied + 1] = ARGV[i] end
  call('DEL', KEYS[2])
end
return denied

-- A record is stored as "<when it was written> <when it expires, or nothing> <value>".

-- Returns the value and the age of a record, unless it is missing or has expired.
local function open_record(stored)
  local _, length, written, expires = string.find(stored or '', '^(%d+) (%d*) ')
  if length and (tonumber(expires) or math.huge) > now then
    return string.sub(stored, length + 1), now - written
  end
end

local function report_record(found, key, stored)
  local value, age = open_record(stored)
  if value then found[#found + 1] = {key, value, age} end
end

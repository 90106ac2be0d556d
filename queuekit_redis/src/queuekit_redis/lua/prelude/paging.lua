-- Scans a hash from `cursor` on, until it has read about BATCH fields or `room` bytes.
-- Returns the next cursor, which is '0' at the end, the fields, and their values.
local function page_of_hash(key, cursor, room)
  local fields, values = {}, {}
  for _ = 1, BATCH do
    -- The steps are small, because each value may be large.
    local step = call('HSCAN', key, cursor, 'COUNT', '2')
    cursor = step[1]
    for i = 1, #step[2], 2 do
      fields[#fields + 1], values[#values + 1] = step[2][i], step[2][i + 1]
      room = room - #step[2][i + 1]
    end
    if cursor == '0' or room <= 0 or #fields >= BATCH / 2 then break end
  end
  return cursor, fields, values
end

-- A job's mark holds all that the scripts need to know about it: see `Mark` in encoding.py.

local known_marks = {}

-- Reads the marks of up to BATCH jobs at once, ahead of `mark_of`.
local function load_marks(ids)
  for i, stored in ipairs(ids[1] and call('HMGET', marks, unpack(ids)) or {}) do
    known_marks[ids[i]] = known_marks[ids[i]] or stored and cjson.decode(stored) or {}
  end
end

local function mark_of(id)
  if not known_marks[id] then load_marks({id}) end
  return known_marks[id]
end

local function save_mark(id, mark)
  known_marks[id] = mark
  if next(mark) then later('HSET', marks, id, cjson.encode(mark)) else later('HDEL', marks, id) end
end

-- The line in which the job stands while it is ready.
local function line_of(mark)
  local priority = mark.priority or 0
  return mark.group and priority .. ':' .. string.match(mark.group, '^%S+') or priority
end

-- The mode and the name of the job's unique key, if it has one.
local function key_of(mark)
  if mark.key then return string.match(mark.key, '^(.)(%w*)') end
end

-- Replaces a job's attempts with a JSON text, or with none. They can take many kilobytes, so they
-- are kept apart from the mark, which is often decoded. The caller saves the mark.
local function save_attempts(id, mark, text)
  if text then
    later('HSET', attempts, id, text)
  elseif mark.attempts_size then
    later('HDEL', attempts, id)
  end
  mark.attempts_size, mark.lost, mark.history = text and #text, nil, nil
end

-- Redis cannot read a part of a hash's value. So a large job's name and headers are stored a second
-- time, where they can be read without its payload. The caller saves the mark.
local function save_head(id, mark, record)
  local _, length = string.find(record, '^[^\n]*\n[^\n]*\n')
  later('HSET', heads, id, string.sub(record, 1, length or 0))
  mark.head = true
end

-- The store's format, for the scripts that run on the shared hash tag.
--
-- The field `format` stays 1, because producers of format 1 refuse a store where it is greater.
-- Later formats are recorded in the field `migrated_to`.

-- Returns 0 for an empty store.
local function stored_format()
  local stamps = call('HMGET', KEYS[1], 'format', 'migrated_to')
  if stamps[1] then return math.max(tonumber(stamps[1]), tonumber(stamps[2] or 0)) end
  -- Format 1 stamps a store at its first push. Before that it may write records that expire, cron
  -- ticks and commands.
  return math.min(call('EXISTS', base .. 'ends', base .. 'records:cron', base .. 'records:signal'), 1)
end

local function stamp(format)
  call('HSET', KEYS[1], 'format', '1', 'migrated_to', format)
end

-- Returns the store's format.
local function stamp_if_empty(format)
  local found = stored_format()
  if found > 0 then return found end
  stamp(format)
  return tonumber(format)
end

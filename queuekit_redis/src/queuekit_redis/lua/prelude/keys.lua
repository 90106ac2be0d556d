-- The keys and helpers that a push of plain jobs does without.

local marks, holders = base .. 'marks', base .. 'holders'
local delayed, leases, failed = base .. 'delayed', base .. 'leases', base .. 'failed'
local turns, groups, resting = base .. 'turns', base .. 'groups', base .. 'resting'
local BATCH = 1000

-- A full Redis judges a script by its first write, and lets it finish if that is a removal.
local function run_even_if_full()
  call('DEL', KEYS[2])
end

local function first_score(key)
  return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end

local function is_paused()
  return tonumber(call('HGET', meta, 'paused_until') or 0) > now
end

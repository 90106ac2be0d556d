-- The keys of the current queue, which a script can switch between a main queue and its side queue.

local side = main .. 'side:'
local meta, jobs, marks, heads, holders, lines, turns, groups, resting, delayed, leases, failed
local waits, waiting, deadlines, failing, signals, first_signals, cancelled, blockers
local attempts

local function name_keys(of)
  base = of
  meta, jobs, marks, heads = of .. 'meta', of .. 'jobs', of .. 'marks', of .. 'heads'
  holders, lines, turns, groups = of .. 'holders', of .. 'lines', of .. 'turns', of .. 'groups'
  resting, delayed, leases, failed = of .. 'resting', of .. 'delayed', of .. 'leases', of .. 'failed'
  attempts, waits, waiting = of .. 'attempts', of .. 'waits', of .. 'waiting'
  deadlines, failing = of .. 'deadlines', of .. 'failing'
  signals, first_signals = of .. 'signals', of .. 'first_signals'
  cancelled, blockers = of .. 'cancelled', of .. 'blockers'
end
name_keys(base)

-- The score in `turns` of a line that its group's limits hold back.
local BLOCKED, BLOCKED_SCORE = 2 ^ 52, '4503599627370496'

local function exists(key)
  return call('EXISTS', key) == 1
end

local function first_score(key)
  return tonumber(call('ZRANGE', key, '0', '0', 'WITHSCORES')[2])
end

local function is_paused()
  return tonumber(call('HGET', meta, 'paused_until') or 0) > now
end

-- Whether it has jobs, or groups that it has yet to forget.
local function is_in_use()
  return call('EXISTS', jobs, resting) > 0
end

-- Microseconds until a reserve may find a job, or -1 if time alone will bring none.
local function time_to_wait()
  if exists(lines) then return 0 end
  if call('EXISTS', turns, delayed, leases, resting, deadlines) == 0 then return -1 end
  if (first_score(turns) or BLOCKED) < BLOCKED then return 0 end
  local soonest = math.huge
  for _, key in ipairs({delayed, leases, resting, deadlines}) do
    soonest = math.min(soonest, first_score(key) or soonest)
  end
  return soonest == math.huge and -1 or math.max(soonest - now, 0)
end

-- Returns the answers of `read` for the main queue and, unless that is unused, for its side queue.
local function read_both(read)
  local answers = {read()}
  if call('EXISTS', side .. 'jobs', side .. 'resting', side .. 'meta') > 0 then
    name_keys(side)
    answers[2] = read()
  end
  return answers
end

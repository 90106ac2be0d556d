-- Makes the whole of a settlement, or none of it. For a plan that is `plain`, this file is joined
-- with only the functions that such a plan calls.
--
-- ARGV[2]   JSON: a `Plan`
-- ARGV[3]   what to do if Redis is full and the plan adds something: 'refuse', 'write' it without
--           its history, or do that only if it 'frees' as much as it adds
-- ARGV[4..] the records and values, to which the plan refers by position
-- Returns   UNLISTED, FULL, DONE, or the conflicts: {stale, cancelled, absent, taken}

check_done(exists(cancelled))
if plan.outcomes then check_outcomes() end
if plan.removed then check_removed() end
if plan.unchanged then check_unchanged() end
for _, additions in ipairs(plan.additions or {}) do check_signals(additions) end
if plan.exclusive then check_exclusive() end
if stale[1] or newly_cancelled[1] or missing[1] or taken[1] then
  return {stale, newly_cancelled, missing, taken}
end

local grows = plan.adds or plan.history
if grows and not next(plan.done) and not is_listed() then return UNLISTED end
local full = grows and is_full()
if full and (ARGV[3] == 'refuse' or ARGV[3] == 'frees' and plan.adds and plan.adds > bytes_allowed()) then
  return FULL
end

run_even_if_full()
for _, each in ipairs(plan.refunds or {}) do refund(each[1], each[2]) end
if plan.holding or done_cancelled[1] then free_what_done_jobs_hold() end
delete_done()
if plan.removed then
  -- A job that was blocked by one of those that are done has just moved.
  if plan.holding or done_cancelled[1] then removed_places = locate(plan.removed) end
  remove_jobs(plan.removed, removed_places)
end
if plan.consumed then consume_signals(plan.consumed) end
if plan.outcomes then apply_outcomes() end
if plan.additions then add_all(plan.additions) end
if plan.results then keep_results() end
if plan.history and not full then add_block(unpack(ARGV, plan.history, plan.history + 2)) end
if plan.plain then flush_all() else finish() end
return DONE

-- Applies `Additions`: see encoding.py. Only a script that includes delivering.lua takes signals.

local function base_of(additions)
  return additions.side and side or main
end

-- Applies a list of `Additions`, each to its queue.
local function add_all(list)
  for _, additions in ipairs(list) do
    if base_of(additions) ~= base then
      finish()
      name_keys(base_of(additions))
    end
    if additions.jobs then store_new(additions.jobs) end
    if additions.signals then deliver(additions.signals) end
  end
end

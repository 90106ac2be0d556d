-- ARGV[2..3] '1' for small payloads only; JSON: the ids
-- Returns    for the main queue, and for its side queue if that is in use: {the descriptions of the
--            jobs that are stored, the ids to ask for again}

local ids = cjson.decode(ARGV[3])
return read_both(function()
  known_marks = {}
  return describe_ids(ids, ARGV[2] == '1', function() return true end)
end)

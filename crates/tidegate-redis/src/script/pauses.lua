-- Shared pauses: a list under KEYS[2] of "key:end", newest last, with key 0 for the whole gate.
-- `state.pauses` counts what has been appended, so each replica reads only what it has not seen.

local MOST_PAUSES = 10000

-- Returns the pauses in force that the caller has not seen, or nil.
local function read_pauses(state, seen, now_ms)
  if seen == state.pauses then
    return nil
  end
  local unseen = seen < state.pauses and math.min(state.pauses - seen, MOST_PAUSES) or MOST_PAUSES
  local pauses = {}
  for _, entry in ipairs(redis.call('LRANGE', KEYS[2], -unseen, -1)) do
    local key, ends = string.match(entry, '^(%x+):(%d+)')
    if ends and tonumber(ends) > now_ms then
      pauses[#pauses + 1] = { key = key, ms = ends - now_ms }
    end
  end
  return pauses[1] and pauses
end

local function write_pauses(state, pauses, now_ms)
  local longest = redis.call('PTTL', KEYS[2])
  for _, pause in ipairs(pauses) do
    local ms = math.ceil(math.min(pause.ms, REMEMBERED_MS))
    redis.call('RPUSH', KEYS[2], string.format('%s:%.0f', pause.key, math.ceil(now_ms) + ms))
    longest = math.max(longest, ms + 1)
  end
  redis.call('LTRIM', KEYS[2], -MOST_PAUSES, -1)
  redis.call('PEXPIRE', KEYS[2], longest)
  state.pauses = state.pauses + #pauses
end

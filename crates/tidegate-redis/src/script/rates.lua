-- Shared rates. `state.due` says, for starts and for cost, when all that has been dealt out is
-- paid for. Replicas draw the stretches of that timeline that follow.

-- The replica that has waited longest may draw this far ahead, and so goes first. Nobody draws
-- further ahead, so that a refund or an excess still moves every call that is waiting.
local HEAD_START_MS = 100

local function settle(state, cost_ms)
  state.due.cost = math.min(math.max(0, (state.due.cost or 0) + cost_ms), REMEMBERED_MS)
end

-- Returns how many calls are granted and where their stretches begin, or when to ask again.
local function draw(state, me, ask)
  local ready = 0
  for name, meter in pairs(ask.meters) do
    -- When the rate has changed, what is owed is paid off at the new one.
    local owed = (state.due[name] or 0) * meter.unit_ms / (state.unit[name] or meter.unit_ms)
    state.due[name], state.unit[name] = owed, meter.unit_ms
    ready = math.max(ready, owed - meter.early_ms)
  end
  -- A start that lies ahead is wasted if its slot has meanwhile gone to another replica.
  local first = ask.waits and not me.contended
  for _, replica in ipairs(state.replicas) do
    first = first and (replica == me or (replica.waited or -1) <= (me.waited or 0))
  end
  if ready > (first and HEAD_START_MS or 0) then
    me.waited = ask.waits and (me.waited or 0) or nil
    return { calls = 0, ready_ms = ready, again_ms = first and ready - HEAD_START_MS / 2 or ready }
  end

  -- As many calls as can start before the first of them would lapse.
  local calls, begins = ask.calls, {}
  for name, meter in pairs(ask.meters) do
    begins[name] = math.max(state.due[name], ready)
    local second_at = begins[name] + meter.first_ms - meter.early_ms
    calls = math.min(calls, 2 + math.floor((ready + ask.late_ms - second_at) / meter.each_ms))
  end
  calls = math.max(calls, 1)
  for name, meter in pairs(ask.meters) do
    state.due[name] = begins[name] + meter.first_ms + (calls - 1) * meter.each_ms
  end
  me.waited = nil
  return { calls = calls, starts_ms = begins.starts, cost_ms = begins.cost }
end

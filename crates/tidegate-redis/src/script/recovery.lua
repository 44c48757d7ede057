-- Recovery from a loss of state.
--
-- Whatever was granted before a loss is unknown, so nothing new is granted for a lease. Meanwhile
-- the replicas say what they hold, and who else they knew to have calls. If one of those does not
-- report, the recovery goes on until its calls can have ended.

-- The replicas whose calls could outlast a lease, each with how long they could run from now.
local function long_holders(state)
  local holders = {}
  for _, replica in ipairs(state.replicas) do
    if (replica.tail or 0) > 0 then
      holders[replica.id] = is_lost(replica) and replica.expires or replica.lease + replica.tail
    end
  end
  return holders
end

local function begin_recovery(state, cause, now_ms)
  local recovery = { cause = cause, age = 0, least = 0, awaited = long_holders(state) }
  -- A count that no replica has seen makes each of them read the whole list of pauses.
  state.recovery, state.pauses = recovery, math.floor(now_ms)
  for _, replica in ipairs(state.replicas) do
    replica.held, replica.allowed, replica.running = 0, 0, 0
    recovery.least = math.max(recovery.least, replica.lease)
  end
end

-- Whether the data has been through a restart or a failover since the last call. The replication id
-- also changes when a master gets its first standby, but then it is the same process as before, and
-- has no earlier id from a time as a standby itself.
local function server_has_changed(state, forbidden)
  local replication = call_if_allowed(forbidden, 'INFO', 'replication') or ''
  local history = string.match(replication, 'master_replid:(%x+)')
  -- An INFO that names no history is of no more use than none.
  forbidden.INFO = not history or nil
  if not history or (history == state.history and state.server) then
    return false
  end
  local server = string.match(call_if_allowed(forbidden, 'INFO', 'server') or '', 'run_id:(%x+)')
  local never_followed = string.find(replication, 'master_replid2:0+%s')
  local is_same = (state.history or history) == history
    or (server and server == state.server and never_followed)
  state.history, state.server = history, server
  return not is_same
end

-- Whether the store has forgotten a report that it answered. This needs no INFO.
local function has_forgotten(state, report)
  local known = find(state, report.id)
  if known then
    return known.seq < (report.answered or 0)
  end
  return report.leased
end

-- Where INFO is forbidden, a replica that reconnects may have met a failover that lost the grants
-- of others. Nothing new is granted until each of them has reported, which would show such a loss.
local function begin_confirmation(state)
  state.recovery = { cause = 'unconfirmed', age = 0, least = 0, awaited = {} }
  for _, replica in ipairs(state.replicas) do
    state.recovery.awaited[replica.id] = not is_lost(replica) and replica.expires or 0
  end
end

local function is_confirming(state)
  return state.recovery and state.recovery.cause == 'unconfirmed'
end

local function must_confirm(state, replica)
  return is_confirming(state) and (state.recovery.awaited[replica.id] or 0) > 0
end

-- Keys come and go, so a key that has no state has lost nothing, unless its gate's state is in doubt
-- too. It then waits for as long as its gate does.
local function follow_gate(state, report, now_ms)
  local gate, left = read_state(GATE_OF_KEY), 0
  if not gate or server_has_changed(gate, report.forbidden) then
    left = report.lease
  elseif gate.recovery then
    left = gate.recovery.lasts - gate.recovery.age - (now_ms - tonumber(gate.at))
  end
  state.recovery = left > 0 and { cause = 'gate', age = 0, lasts = left } or nil
end

-- Begins, lengthens or ends a recovery.
local function review_recovery(state, report, now_ms, is_new)
  local has_changed = server_has_changed(state, report.forbidden)
  if GATE_OF_KEY and (is_new or (state.recovery or {}).cause == 'gate') then
    follow_gate(state, report, now_ms)
    if state.recovery then
      return
    end
  end
  local is_trusted = not state.recovery or is_confirming(state)
  if is_new and not GATE_OF_KEY then
    begin_recovery(state, 'missing', now_ms)
  elseif has_changed or (is_trusted and has_forgotten(state, report)) then
    begin_recovery(state, 'history', now_ms)
  elseif report.reconnected and report.forbidden.INFO and not state.recovery then
    begin_confirmation(state)
  end
  local recovery = state.recovery
  if not recovery then
    return
  end

  recovery.least, recovery.awaited = recovery.least or recovery.lasts, recovery.awaited or {}
  if not is_confirming(state) then
    recovery.least = math.max(recovery.least, report.longest_lease)
    for id, ms in pairs(report.holders or {}) do
      recovery.awaited[id] = recovery.awaited[id] or recovery.age + ms
    end
  end
  recovery.awaited[report.id] = 0
  recovery.lasts = recovery.least
  for _, until_age in pairs(recovery.awaited) do
    recovery.lasts = math.max(recovery.lasts, until_age)
  end
  if recovery.age >= recovery.lasts then
    state.recovery = nil
  end
end

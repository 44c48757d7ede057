-- A gate's state: one JSON document under KEYS[1], so that it is lost whole or not at all.
-- A key that has a limit or rates has a state of the same form, and KEYS[3] is then its gate's.
--
-- Every time in it is a number of milliseconds from `state.at`, the store's clock at the last
-- call. A clock that steps back therefore ages nothing, and no replica's clock ends a lease.

local GATE_OF_KEY = KEYS[3]

-- How long an unused gate is remembered, which spares its next use the wait after a loss.
local REMEMBERED_MS = 30 * 24 * 3600 * 1000
-- A call that has lasted this many times as long as calls do, and at least a minute, is hung.
local HUNG_TIMES, HUNG_MS = 10, 60000
-- A replica's try at connecting may have to time out before it makes the one that succeeds.
local RECONNECT_MS = 3000

local function find(state, id)
  for index, replica in ipairs(state.replicas) do
    if replica.id == id then
      return replica, index
    end
  end
end

-- Whether the replica's lease has ended. Its record stays for `tail` longer, and keeps its slots
-- until the calls that it may have started can have ended.
local function is_lost(replica)
  return replica.expires <= (replica.tail or 0)
end

-- Some hosted stores forbid a command in scripts. Its result is then nil, and the reply names it so
-- that the replica's next reports do not have it tried again.
local function call_if_allowed(forbidden, command, ...)
  local result = not forbidden[command] and redis.pcall(command, ...)
  if not result or (type(result) == 'table' and result.err) then
    forbidden[command] = true
    return nil
  end
  return result
end

-- Without TIME, the state's own time to live shows how long ago it was written.
local function read_clock(state, report)
  local time = call_if_allowed(report.forbidden, 'TIME')
  if time then
    return time[1] * 1000 + time[2] / 1000
  elseif not state then
    return report.unix_ms
  end
  local left = redis.call('PTTL', KEYS[1])
  return state.at + (left > 0 and (state.ttl or REMEMBERED_MS) - left or 0)
end

local function age(state, report, elapsed)
  state.turn = state.turn - elapsed
  for name, due in pairs(state.due) do
    state.due[name] = math.max(0, due - elapsed)
  end
  if state.recovery then
    state.recovery.age = state.recovery.age + elapsed
  end

  -- A member renews several times in half a lease. If nobody has for that long and a member is
  -- still here, it was the store that was away, and that time counts against nobody.
  local was_away = elapsed > report.lease / 2 and find(state, report.id)
  local counted, kept = was_away and 0 or elapsed, {}
  for _, replica in ipairs(state.replicas) do
    -- A newcomer cannot tell whether the store was away or every member has died. So a holder gets
    -- time in which to answer, once, unless its calls would be hung by now.
    local hung_after = math.max(HUNG_MS, HUNG_TIMES * replica.expires)
    local was_silence = elapsed > replica.lease / 2 and counted < hung_after
    replica.expires = replica.expires - counted
    if was_silence and replica.held > 0 and replica.reprieved ~= replica.seq then
      replica.expires = math.max(replica.expires, replica.lease, RECONNECT_MS)
      replica.reprieved = replica.seq
    end
    replica.nudged = replica.nudged and replica.nudged + counted
    replica.waited = replica.waited and not is_lost(replica) and replica.waited + counted or nil
    if replica.expires > 0 then
      kept[#kept + 1] = replica
    end
  end
  state.replicas = kept
end

local function read_state(name)
  local is_json, state = pcall(cjson.decode, redis.call('GET', name) or '')
  return is_json and type(state) == 'table' and state.replicas and state or nil
end

-- Returns the state as of now, the time, how long it is since the last call, and whether the state
-- had to be made anew.
local function load_state(report)
  local state = read_state(KEYS[1])
  local now_ms, elapsed, is_new = read_clock(state, report), 0, not state
  if state then
    elapsed = math.max(0, now_ms - tonumber(state.at))
    age(state, report, elapsed)
  else
    state = { replicas = {}, due = {}, unit = {}, turn = 0 }
  end
  -- The time is kept as text, since JSON is written here with 14 digits.
  state.at = string.format('%.3f', now_ms)
  return state, now_ms, elapsed, is_new
end

-- A key's state lasts until its debts are paid, and its replicas can no longer come back.
local function time_to_live(state)
  local longest = 1
  for _, due in pairs(state.due) do
    longest = math.max(longest, due)
  end
  for _, replica in ipairs(state.replicas) do
    longest = math.max(longest, replica.expires + HUNG_MS)
  end
  return math.ceil(math.min(longest, REMEMBERED_MS))
end

local function save_state(state)
  state.ttl = GATE_OF_KEY and time_to_live(state)
  redis.call('SET', KEYS[1], cjson.encode(state), 'PX', state.ttl or REMEMBERED_MS)
end

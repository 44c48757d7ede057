-- A gate's state: one JSON document under KEYS[1], so that it is lost whole or not at all.
--
-- Every time in it is a number of milliseconds from `state.at`, the store's clock at the last
-- call. A clock that steps back therefore ages nothing, and no replica's clock is ever used.

-- How long an unused gate is remembered, which spares its next use the wait after a loss.
local REMEMBERED_MS = 30 * 24 * 3600 * 1000

local function find(state, id)
  for index, replica in ipairs(state.replicas) do
    if replica.id == id then
      return replica, index
    end
  end
end

-- Whatever was granted before a loss is unknown, so nothing new is granted until it has run out.
-- Meanwhile the holders say what they hold.
local function begin_recovery(state, cause, now_ms)
  state.recovery = { cause = cause, age = 0, lasts = 0 }
  state.pauses = math.floor(now_ms)
  for _, replica in ipairs(state.replicas) do
    replica.held, replica.allowed, replica.running = 0, 0, 0
    state.recovery.lasts = math.max(state.recovery.lasts, replica.lease)
  end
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
  -- still here, it was the store that was away, and the others must have their chance to renew.
  if elapsed > report.lease / 2 and find(state, report.id) then
    return
  end
  local alive = {}
  for _, replica in ipairs(state.replicas) do
    replica.expires = replica.expires - elapsed
    replica.nudged = replica.nudged and replica.nudged + elapsed
    replica.waited = replica.waited and replica.waited + elapsed
    if replica.expires > 0 then
      alive[#alive + 1] = replica
    end
  end
  state.replicas = alive
end

-- Returns the state as of now, the time, and how long it is since the last call.
local function load_state(report)
  local time = redis.call('TIME')
  local now_ms = time[1] * 1000 + time[2] / 1000
  local history = string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')
  local text = redis.call('GET', KEYS[1])

  local state, elapsed
  if text then
    state = cjson.decode(text)
    elapsed = math.max(0, now_ms - tonumber(state.at))
    age(state, report, elapsed)
    if state.history ~= history then
      begin_recovery(state, 'history', now_ms)
    end
  else
    state, elapsed = { replicas = {}, due = {}, unit = {}, turn = 0 }, 0
    begin_recovery(state, 'missing', now_ms)
  end
  -- As text, since JSON is written here with 14 digits.
  state.at, state.history = string.format('%.3f', now_ms), history

  local recovery = state.recovery
  if recovery then
    recovery.lasts = math.max(recovery.lasts, report.longest_lease)
    if recovery.age >= recovery.lasts then
      state.recovery = nil
    end
  end
  return state, now_ms, elapsed
end

local function save_state(state)
  redis.call('SET', KEYS[1], cjson.encode(state), 'PX', REMEMBERED_MS)
end

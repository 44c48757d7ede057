-- The script of release 0.1.0, as it runs beside this one during a rolling upgrade. Do not edit.
local REMEMBERED_MS = 30 * 24 * 3600 * 1000
local function find(state, id)
  for index, replica in ipairs(state.replicas) do
    if replica.id == id then
      return replica, index
    end
  end
end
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
local TURN_MS = 200
local REMEMBERED_TURNS = 3
local ABSENT_MS = 400
local function is_absent(replica)
  return (replica.nudged or 0) > ABSENT_MS
end
local function step(replica)
  return math.min(replica.need, replica.want)
end
local function charge(state, elapsed)
  for _, replica in ipairs(state.replicas) do
    local can_start = replica.held >= step(replica) and not replica.waited
    local usable = can_start and math.min(replica.held, replica.want) or 0
    replica.used = replica.used + math.max(usable, replica.running) * elapsed
  end
end
local function begin_turn(state)
  local place, most, heaviest = {}, -math.huge, 1
  for index, replica in ipairs(state.replicas) do
    place[replica] = index
    most, heaviest = math.max(most, replica.used), math.max(heaviest, step(replica))
  end
  table.sort(state.replicas, function(a, b)
    return a.used < b.used or (a.used == b.used and place[a] < place[b])
  end)
  for _, replica in ipairs(state.replicas) do
    replica.used = math.max(replica.used - most, -REMEMBERED_TURNS * TURN_MS * heaviest)
  end
  state.turn = TURN_MS
end
local function fill(replicas, target, goal, left)
  local function give(replica, slots)
    target[replica], left = target[replica] + slots, left - slots
    return slots
  end
  repeat
    local hungry, given = {}, 0
    for _, replica in ipairs(replicas) do
      if target[replica] < replica[goal] then
        hungry[#hungry + 1] = replica
      end
    end
    local each = math.floor(left / math.max(#hungry, 1))
    for _, replica in ipairs(hungry) do
      local lacks = replica[goal] - target[replica]
      given = given + give(replica, lacks <= each and lacks or each - each % replica.need)
    end
    if given == 0 then
      for _, replica in ipairs(hungry) do
        local call = math.min(replica.need, replica[goal] - target[replica])
        given = given + give(replica, call <= left and call or 0)
      end
    end
  until given == 0
  return left
end
local function targets(state, limit)
  local target, present, left = {}, {}, limit
  for _, replica in ipairs(state.replicas) do
    if is_absent(replica) or state.recovery then
      target[replica], left = replica.held, math.max(0, left - replica.held)
    else
      present[#present + 1] = replica
    end
  end
  for _, replica in ipairs(present) do
    target[replica] = step(replica) <= left and step(replica) or 0
    left = left - target[replica]
  end
  fill(present, target, 'spare', fill(present, target, 'want', left))
  return target
end
local function allowances(state, limit, target)
  local function starved_of(replica)
    local starved = not is_absent(replica) and target[replica] >= step(replica)
    return starved and math.max(0, step(replica) - replica.held) or 0
  end
  local held, starved = 0, 0
  for _, replica in ipairs(state.replicas) do
    held, starved = held + replica.held, starved + starved_of(replica)
  end
  local allowance, starved_before = {}, 0
  for _, replica in ipairs(state.replicas) do
    local reserved = starved_of(replica) > 0 and starved_before or starved
    local room = limit - (held - replica.held)
    allowance[replica] = math.max(0, math.min(target[replica], room - reserved))
    starved_before = starved_before + starved_of(replica)
  end
  return allowance
end
local function may_yield(replica)
  local unaware = replica.held > 0 and not replica.contended
  local owes = replica.held > math.max(replica.allowed, replica.running)
  return (unaware or owes) and not is_absent(replica)
end
local function share_slots(state, me, limit, reply)
  local target = targets(state, limit)
  local allowance = allowances(state, limit, target)
  if me then
    me.allowed, me.held = allowance[me], math.max(me.held, allowance[me])
    allowance = allowances(state, limit, target)
  end
  local function is_short(replica)
    return replica.want > replica.allowed and not is_absent(replica) and not state.recovery
  end
  local function count(test)
    local total = 0
    for _, replica in ipairs(state.replicas) do
      total = total + (test(replica) and 1 or 0)
    end
    return function(except)
      return total - (test(except) and 1 or 0)
    end
  end
  local others_short = count(is_short)
  if me then
    me.contended = others_short(me) > 0
  end
  local others_may_yield = count(may_yield)
  local due, greatest, soonest = {}, 0, math.huge
  for _, replica in ipairs(state.replicas) do
    greatest = math.max(greatest, target[replica])
    if replica ~= me then
      soonest = math.min(soonest, replica.expires)
      local unaware = replica.held > 0 and not replica.contended and others_short(replica) > 0
      local answered = replica.hoping and others_may_yield(replica) == 0
      due[replica] = allowance[replica] ~= replica.allowed or unaware or answered or nil
    end
  end
  if not me then
    return due
  end
  me.hoping = is_short(me) and others_may_yield(me) > 0
  reply.allowed, reply.held, reply.contended = me.allowed, me.held, me.contended
  reply.exhausted = me.want > me.allowed and not me.hoping
  if state.recovery then
    reply.again_ms = state.recovery.lasts - state.recovery.age
  elseif is_short(me) then
    local awaits_turn = me.allowed < greatest or me.allowed < step(me) or me.hoping
    reply.again_ms = math.min(soonest, awaits_turn and state.turn or math.huge, me.lease)
  end
  return due
end
local HEAD_START_MS = 100
local function settle(state, cost_ms)
  state.due.cost = math.min(math.max(0, (state.due.cost or 0) + cost_ms), REMEMBERED_MS)
end
local function draw(state, me, ask)
  local ready = 0
  for name, meter in pairs(ask.meters) do
    local owed = (state.due[name] or 0) * meter.unit_ms / (state.unit[name] or meter.unit_ms)
    state.due[name], state.unit[name] = owed, meter.unit_ms
    ready = math.max(ready, owed - meter.early_ms)
  end
  local first = ask.waits and not me.contended
  for _, replica in ipairs(state.replicas) do
    first = first and (replica == me or (replica.waited or -1) <= (me.waited or 0))
  end
  if ready > (first and HEAD_START_MS or 0) then
    me.waited = ask.waits and (me.waited or 0) or nil
    return { calls = 0, ready_ms = ready, again_ms = first and ready - HEAD_START_MS / 2 or ready }
  end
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
local MOST_PAUSES = 10000
local function read_pauses(state, seen, now_ms)
  if seen == state.pauses then
    return nil
  end
  local unseen = seen < state.pauses and math.min(state.pauses - seen, MOST_PAUSES) or MOST_PAUSES
  local pauses = {}
  for _, entry in ipairs(redis.call('LRANGE', KEYS[2], -unseen, -1)) do
    local key, ends = string.match(entry, '^(%x+):(%d+)')
    if tonumber(ends) > now_ms then
      pauses[#pauses + 1] = { key = key, ms = ends - now_ms }
    end
  end
  return pauses[1] and pauses
end
local function write_pauses(state, pauses, now_ms)
  local entries, longest = {}, redis.call('PTTL', KEYS[2])
  for index, pause in ipairs(pauses) do
    local ms = math.ceil(math.min(pause.ms, REMEMBERED_MS))
    entries[index] = string.format('%s:%.0f', pause.key, math.ceil(now_ms) + ms)
    longest = math.max(longest, ms + 1)
  end
  redis.call('RPUSH', KEYS[2], unpack(entries))
  redis.call('LTRIM', KEYS[2], -MOST_PAUSES, -1)
  redis.call('PEXPIRE', KEYS[2], longest)
  state.pauses = state.pauses + #entries
end
local report = cjson.decode(ARGV[1])
local state, now_ms, elapsed = load_state(report)
local known = find(state, report.id)
if known and report.seq <= known.seq then
  return redis.error_reply('STALE this report has been overtaken')
end
charge(state, elapsed)
if state.turn <= 0 then
  begin_turn(state)
end
local me, index = find(state, report.id)
if report.leave then
  if me then
    table.remove(state.replicas, index)
  end
  me = nil
else
  if not me then
    me = { id = report.id, used = state.replicas[1] and state.replicas[1].used or 0, allowed = 0 }
    table.insert(state.replicas, 1, me)
  end
  me.seq, me.limit, me.lease, me.expires = report.seq, report.limit, report.lease, report.lease
  me.want, me.spare, me.need = report.want, report.spare, report.need
  me.held, me.running, me.nudged = report.held, report.running, nil
  me.allowed = math.min(me.allowed, me.held)
end
local reply = { replicas = #state.replicas, rank = 0, longest_lease = report.lease }
local lowest, highest = me and me.limit or math.huge, report.limit
for _, replica in ipairs(state.replicas) do
  lowest, highest = math.min(lowest, replica.limit), math.max(highest, replica.limit)
  reply.longest_lease = math.max(reply.longest_lease, replica.lease)
  reply.rank = reply.rank + (replica.id < report.id and 1 or 0)
end
reply.limit, reply.highest_limit = math.min(lowest, highest), highest
reply.recovering = state.recovery and state.recovery.cause
local due = share_slots(state, me, reply.limit, reply)
if report.settled_ms ~= 0 then
  settle(state, report.settled_ms)
end
if me and report.draw and me.allowed >= me.running + me.need then
  reply.drawn = draw(state, me, report.draw)
elseif me then
  me.waited = nil
end
reply.pauses = read_pauses(state, report.pauses_seen, now_ms)
local paused = #report.pauses > 0
if paused then
  write_pauses(state, report.pauses, now_ms)
end
reply.pauses_seen = state.pauses
local woken = {}
for _, replica in ipairs(state.replicas) do
  local refunded = report.settled_ms < 0 and replica.waited
  if replica ~= me and (due[replica] or paused or refunded) and not replica.nudged then
    replica.nudged, woken[#woken + 1] = 0, replica.id
  end
end
save_state(state)
if woken[1] then
  redis.call('PUBLISH', KEYS[1], table.concat(woken, ' '))
end
return cjson.encode(reply)

-- Who may run how much.
--
-- Safety rests on one line, in `allowance`: nobody is allowed more than the limit less what all
-- the others hold. A replica's `held` falls only by its own word or when its record expires. All
-- the rest of this file is fairness.
--
-- The list of replicas is in order of precedence: whoever has lately used least comes first. Each
-- in turn gets room for one call, and what is left is split evenly. The order changes once a turn,
-- so slots that do not divide evenly, or do not go round, pass from one replica to the next.

-- A handover idles a slot for about two round trips: 1% of a turn on a local network.
local TURN_MS = 200
-- Use is remembered for this many turns, so that a long rest buys no long advantage.
local REMEMBERED_TURNS = 3

-- The fewest slots that are of any use to the replica.
local function step(replica)
  return math.min(replica.need, replica.want)
end

local function charge(state, elapsed)
  for _, replica in ipairs(state.replicas) do
    -- Slots that are spare, being gathered for a heavy call or waiting for a rate are not use.
    local can_start = replica.held >= step(replica) and not replica.waited
    local usable = can_start and math.min(replica.held, replica.want) or 0
    replica.used = replica.used + math.max(usable, replica.running) * elapsed
  end
end

-- Sorting comes before forgetting, so that whoever had nothing in the last turn always gains on
-- those that had something, however far ahead of them all the busiest replica is.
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

-- Raises the targets of `replicas` evenly toward their field `goal`, in whole calls, out of `left`
-- slots. Returns what is still left.
local function fill(replicas, target, goal, left)
  local function give(replica, slots)
    target[replica], left = target[replica] + slots, left - slots
    return slots
  end
  repeat
    local wanting, given = {}, 0
    for _, replica in ipairs(replicas) do
      if target[replica] < replica[goal] then
        wanting[#wanting + 1] = replica
      end
    end
    local each = math.floor(left / math.max(#wanting, 1))
    for _, replica in ipairs(wanting) do
      local lacks = replica[goal] - target[replica]
      given = given + give(replica, lacks <= each and lacks or each - each % replica.need)
    end
    if given == 0 then
      for _, replica in ipairs(wanting) do
        local call = math.min(replica.need, replica[goal] - target[replica])
        given = given + give(replica, call <= left and call or 0)
      end
    end
  until given == 0
  return left
end

-- What each replica would hold if calls could be moved at will.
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

-- What each replica would be allowed if it called now.
local function allowances(state, limit, target)
  -- The next slots to come free anywhere go to those that cannot run even one call.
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

-- Whether the replica may yet give slots back without any of its calls ending.
local function may_yield(replica)
  local unaware = replica.held > 0 and not replica.contended
  local owes = replica.held > math.max(replica.allowed, replica.running)
  return (unaware or owes) and not is_absent(replica)
end

-- Allows `me`, which may be nil, its slots and writes that in `reply`. Returns the replicas that
-- should call now, as a set.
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
  local function has_hope(replica)
    return others_may_yield(replica) > 0 or awaits_answers(state, replica)
  end
  local roll_call = 0
  for _, replica in ipairs(state.replicas) do
    roll_call = math.max(roll_call, is_short(replica) and replica.asked or 0)
  end

  local due, greatest, soonest = {}, 0, math.huge
  for _, replica in ipairs(state.replicas) do
    greatest = math.max(greatest, target[replica])
    if replica ~= me then
      soonest = math.min(soonest, replica.expires)
      local unaware = replica.held > 0 and not replica.contended and others_short(replica) > 0
      local answered = replica.hoping and not has_hope(replica)
      local has_news = allowance[replica] ~= replica.allowed or unaware or answered
      due[replica] = has_news or owes_answer(replica, roll_call) or nil
    end
  end
  if not me then
    return due
  end

  me.hoping = is_short(me) and has_hope(me)
  me.asked = me.hoping and me.asked or nil
  reply.allowed, reply.held, reply.contended = me.allowed, me.held, me.contended
  reply.exhausted = me.want > me.allowed and not me.hoping
  if state.recovery then
    reply.again_ms = state.recovery.lasts - state.recovery.age
  elseif is_short(me) then
    -- These timers also stand in for notifications, which can be lost.
    local awaits_turn = me.allowed < greatest or me.allowed < step(me) or me.hoping
    reply.again_ms = math.min(soonest, awaits_turn and state.turn or math.huge, me.lease)
  end
  reply.roll_calls = state.roll_calls
  if owes_answer(me, roll_call) then
    reply.called, reply.again_ms, me.nudged = true, 0, 0
  end
  return due
end

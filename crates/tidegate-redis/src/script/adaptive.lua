-- One adaptive limit for the deployment.
--
-- One of the replicas whose limit is adaptive is the leader. The others' samples wait for it in an
-- inbox, and it says what the limit is to be. The samples are text that only the leader reads.
--
-- The limit stands in the leader's record as its `limit`, where every version of the script obeys
-- it, and the leader's configured limit is kept beside it as `configured`.

-- A leader that leaves a notification unanswered for this long is replaced.
local SILENT_LEADER_MS = 2000
-- The most batches of samples that wait for the leader. The oldest make room for new ones.
local INBOX_LENGTH = 32

local function is_adapting(replica)
  return replica ~= nil and replica.adapts and not is_lost(replica)
end

-- Makes `me` the leader if there is none, and forgets the limit once nobody adapts it.
local function review_leader(state, me, offer)
  local adaptive, others = state.adaptive, false
  for _, replica in ipairs(state.replicas) do
    others = others or (replica ~= me and is_adapting(replica))
  end
  local leader = adaptive and find(state, adaptive.leader)
  if is_adapting(leader) and (leader.nudged or 0) < SILENT_LEADER_MS then
    return
  elseif offer then
    if leader and leader.configured then
      leader.limit, leader.configured = leader.configured, nil
    end
    local limit = others and adaptive and adaptive.limit or offer.limit
    state.adaptive = { leader = me.id, limit = limit, inbox = {} }
  elseif not others then
    state.adaptive = nil
  end
end

local function post_samples(state, me, samples, limit, now_ms)
  local others, wanted = 0, 0
  for _, replica in ipairs(state.replicas) do
    -- A replica reports before it starts the calls that the reply allows.
    local running = math.max(replica.running, math.min(replica.allowed, replica.want))
    others = others + (replica ~= me and running or 0)
    wanted = wanted + (is_lost(replica) and replica.held or replica.want)
  end
  local inbox = state.adaptive.inbox
  local at = string.format('%.3f', now_ms)
  local full = wanted >= limit
  inbox[#inbox + 1] = { samples = samples, at = at, limit = limit, others = others, full = full }
  if #inbox > INBOX_LENGTH then
    table.remove(inbox, 1)
  end
end

local function take_inbox(adaptive, now_ms)
  local inbox = adaptive.inbox
  adaptive.inbox = {}
  for _, batch in ipairs(inbox) do
    batch.age_ms, batch.at = math.max(0, math.floor(now_ms - tonumber(batch.at))), nil
  end
  return inbox[1] and inbox or nil
end

-- Takes in the adaptive part of the report of `me`, which may be nil, and writes that of `reply`.
-- Returns the limit to share out, and the replicas that should call now, as a set.
local function adapt(state, me, report, reply, now_ms)
  local offer, due = me and report.adaptive, {}
  if me then
    me.adapts = offer and true or nil
  end
  review_leader(state, me, offer)
  local adaptive = state.adaptive
  if not adaptive then
    return reply.limit, due
  end

  local leader, before = find(state, adaptive.leader), math.min(adaptive.limit, reply.limit)
  local leads = offer ~= nil and leader == me
  if offer and offer.samples then
    post_samples(state, me, offer.samples, before, now_ms)
  end
  if leads and offer.leads then
    adaptive.limit = offer.limit
  end
  local adapted = math.min(adaptive.limit, reply.limit)
  reply.adaptive = { limit = adapted, leads = leads }
  reply.adaptive.inbox = leads and take_inbox(adaptive, now_ms) or nil

  local limit = adapted
  for _, replica in ipairs(state.replicas) do
    -- A call that is heavier than the adapted limit runs alone.
    limit = math.max(limit, math.min(is_lost(replica) and 0 or step(replica), reply.limit))
    -- A replica asks for no more than the limit that it knows of.
    due[replica] = (adapted > before and replica.want >= before) or nil
  end
  if is_adapting(leader) then
    leader.configured, leader.limit = leader.configured or leader.limit, limit
    due[leader] = due[leader] or adaptive.inbox[1] ~= nil
  end
  return limit, due
end

-- One replica's report, in ARGV[1], and the reply. `protocol.rs` describes both.

local report = cjson.decode(ARGV[1])
report.forbidden = report.forbidden or {}
local state, now_ms, elapsed, is_new = load_state(report)
local known = find(state, report.id)

-- A report that comes twice, or after a later one, changes nothing.
if known and report.seq <= known.seq then
  return redis.error_reply('STALE this report has been overtaken')
end

review_recovery(state, report, now_ms, is_new)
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
  me.tail, me.reprieved, me.configured = nil, nil, nil
  me.want, me.spare, me.need = report.want, report.spare, report.need
  -- Calls that outlived their lease still count. That allows their replica nothing by itself.
  me.held, me.running, me.nudged = report.held, report.running, nil
  me.allowed = math.min(me.allowed, me.held)
  note_roll_call(state, me, report)
end

local reply = { replicas = 0, rank = 0, longest_lease = report.lease, forbidden = report.forbidden }
local lowest, highest = me and me.limit or math.huge, report.limit
for _, replica in ipairs(state.replicas) do
  if not is_lost(replica) then
    local configured = replica.configured or replica.limit
    lowest, highest = math.min(lowest, configured), math.max(highest, configured)
    reply.replicas = reply.replicas + 1
    reply.longest_lease = math.max(reply.longest_lease, replica.lease)
    reply.rank = reply.rank + (replica.id < report.id and 1 or 0)
  end
end
reply.limit, reply.highest_limit = math.min(lowest, highest), highest
reply.recovering, reply.holders = state.recovery and state.recovery.cause, long_holders(state)

local limit, due_to_adapt = adapt(state, me, report, reply, now_ms)
local due = share_slots(state, me, limit, reply)

-- The replica may start calls in any of its slots for half a lease. If it is then lost, the last of
-- those calls has to be given its time.
if me and (me.held > 0 or me.want > 0) and (report.call_ms or 0) > me.lease / 2 then
  me.tail = report.call_ms - me.lease / 2
  me.expires = me.lease + me.tail
end

if report.settled_ms ~= 0 then
  settle(state, report.settled_ms)
end
if me and report.draw and me.allowed >= me.running + me.need then
  reply.drawn = draw(state, me, report.draw)
elseif me then
  me.waited = nil
end

reply.pauses = not GATE_OF_KEY and read_pauses(state, report.pauses_seen, now_ms) or nil
local paused = #report.pauses > 0
if paused then
  write_pauses(state, report.pauses, now_ms)
end
reply.pauses_seen = state.pauses

local woken = {}
for _, replica in ipairs(state.replicas) do
  local refunded = report.settled_ms < 0 and replica.waited
  local is_due = due[replica] or due_to_adapt[replica] or must_confirm(state, replica)
  if replica ~= me and (is_due or paused or refunded) and not replica.nudged then
    replica.nudged, woken[#woken + 1] = 0, replica.id
  end
end

save_state(state)
if woken[1] then
  redis.call('PUBLISH', GATE_OF_KEY or KEYS[1], table.concat(woken, ' '))
end
return cjson.encode(reply)

-- Roll calls, which keep a call from being refused while a slot lies free elsewhere.
--
-- The store hears of a call's end a moment late. So before a replica refuses a call that is not to
-- wait, it has the others look at their gates afresh. Roll calls are numbered. Each reply gives the
-- latest number and the next report repeats it, which proves that this report was made afterwards.

-- A replica that has not answered a notification in this time is given nothing more until it does,
-- and nobody waits for it.
local ABSENT_MS = 400

local function is_absent(replica)
  return (replica.nudged or 0) > ABSENT_MS or is_lost(replica)
end

local function note_roll_call(state, me, report)
  me.heard = report.heard and math.min(report.heard, state.roll_calls or 0)
  if report.roll_call then
    state.roll_calls = (state.roll_calls or 0) + 1
    me.asked = state.roll_calls
  end
end

-- Whether the replica could be keeping a slot from the one that began this roll call, and has not
-- reported since. A replica with no `heard` is of a release that does not answer roll calls.
local function owes_answer(replica, roll_call)
  local matters = (replica.held > 0 or replica.want > 0) and not is_absent(replica)
  return matters and replica.asked ~= roll_call and (replica.heard or roll_call) < roll_call
end

local function awaits_answers(state, asker)
  for _, replica in ipairs(asker.asked and state.replicas or {}) do
    if owes_answer(replica, asker.asked) then
      return true
    end
  end
  return false
end

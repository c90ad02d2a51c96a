#!lua flags=allow-oom
-- Sets aside, from its batch's budget and from its team's, the most that each job's next call can
-- cost. A job's share replaces its earlier one, and its commit swaps the share for the real cost.
-- Money is in billionths of a dollar.
--
-- args: worker, and requests, each with token, batch, index, spent (by this job so far), held
--       (the most of each call that it has in flight), most, overrun (what to add to the most of
--       every call, since one cost more) and kept (how many of its calls cost no more)
-- returns: for each request, 'granted' | 'granted_late' (most of the team's budget is used)
--          | 'wait' (calls in flight may leave enough) | 'exhausted' | 'team_exhausted' | 'stale'
--@include budget

local SUMS = {'reserved_spent', 'reserved_pending', 'overrun_nanos', 'first_reserved_at'}
local FIRST_HEADROOM = 100
local CAUTION_MS = 30000

-- Until some calls have shown that the provider keeps to its limits, calls in flight may hold only a
-- small part of the budget.
local function headroom(first_reserved_at, ended)
  if now > first_reserved_at + CAUTION_MS then return 1 end
  return math.max(FIRST_HEADROOM / (1 + ended) ^ 2, 1)
end

local function count_ended(key)
  return sum_of(key, {'succeeded', 'failed'}) - sum_of(key, {'cached'})
end

-- Asks one budget. The hash `key` has its sums, and `shares` has the job's share as `holder`.
-- Returns the outcome, and a function that stores the share, with or without the call.
local function ask(request, unspent, ended, key, shares, holder)
  local sums = {}
  for i, value in ipairs(redis.call('HMGET', key, unpack(SUMS))) do
    sums[SUMS[i]] = tonumber(value or 0)
  end
  local since = sums.first_reserved_at > 0 and sums.first_reserved_at or now
  local old_spent, old_pending = string.match(redis.call('HGET', shares, holder) or '0 0', '(%d+) (%d+)')
  local spent = sums.reserved_spent - old_spent + request.spent
  local left = unspent - spent
  local overrun = math.max(sums.overrun_nanos, request.overrun)
  local held = 0
  for _, amount in ipairs(request.held) do held = held + amount + overrun end
  local pending = sums.reserved_pending - old_pending + held
  local most = request.most > 0 and request.most + overrun or 0
  local outcome = most == 0 and 'granted' or most > left and 'exhausted'
    or pending > 0 and (pending + most) * headroom(since, ended) > left and 'wait' or 'granted'
  return outcome, function(is_granted)
    local granted = is_granted and most or 0
    redis.call('HSET', shares, holder, string.format('%.0f %.0f', request.spent, held + granted))
    redis.call('HSET', key, 'reserved_spent', spent, 'reserved_pending', pending + granted,
      'overrun_nanos', overrun, 'first_reserved_at', since)
  end
end

local team_left, team_budget = team_budget_left()

local function reserve(request)
  if redis.call('HGET', '$SLICE' .. request.token, 'worker') ~= args.worker
      or redis.call('SISMEMBER', '$SLICE_JOBS' .. request.token, request.index) == 0 then
    return 'stale'
  end
  local batch = load_batch(request.batch)
  local key, own, team, hold_own, hold_team = budget_key(batch), 'granted', 'granted'
  local ended = count_ended(key) + request.kept
  if batch.budget then
    local unspent = budget_left(batch)
    if unspent then
      own, hold_own = ask(request, unspent, ended, key, '$RESERVED' .. batch.id, request.index)
    elseif request.most > 0 then
      own = 'exhausted'
    end
  end
  if team_left then
    team, hold_team = ask(request, team_left, ended, '$HELD', '$HOLDS', batch.id .. '.' .. request.index)
  end
  local is_granted = own == 'granted' and team == 'granted'
  if hold_own then hold_own(is_granted) end
  if hold_team then hold_team(is_granted) end
  if own == 'exhausted' then return own end
  if team == 'exhausted' then
    redis.call('SET', '$EXHAUSTED', budget_stamp())
    return 'team_exhausted'
  end
  if not is_granted then return 'wait' end
  return team_left and team_left <= team_budget * (1 - $BUDGET_WARNING) and 'granted_late' or 'granted'
end

local outcomes = {}
for i, request in ipairs(args.requests) do outcomes[i] = reserve(request) end
return outcomes

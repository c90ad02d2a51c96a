#!lua flags=allow-oom
-- Sets aside from a batch's budget the most that each job's next call can cost. A job's share
-- replaces its earlier one, and its commit swaps the share for the real cost. Money is in
-- billionths of a dollar.
--
-- args: worker, and requests, each with token, batch, index, spent (by this job so far) and most
-- returns: for each request, 'granted' | 'wait' (calls in flight may leave enough)
--          | 'exhausted' | 'stale'

local function reserve(request)
  if redis.call('HGET', '$SLICE' .. request.token, 'worker') ~= args.worker
      or redis.call('SISMEMBER', '$SLICE_JOBS' .. request.token, request.index) == 0 then
    return 'stale'
  end
  local key, shares = '$BATCH' .. request.batch, '$RESERVED' .. request.batch
  local batch = redis.call('HMGET', key, 'budget', 'cost_nanos', 'reserved_spent', 'reserved_pending')
  local share = redis.call('HGET', shares, request.index) or '0 0'
  local old_spent, old_pending = string.match(share, '(%d+) (%d+)')
  local spent = (batch[3] or 0) - old_spent + request.spent
  local pending = (batch[4] or 0) - old_pending
  local left = batch[1] - (batch[2] or 0) - spent
  local outcome = request.most > left and 'exhausted'
    or request.most > left - pending and 'wait' or 'granted'
  local granted = outcome == 'granted' and request.most or 0
  redis.call('HSET', shares, request.index, string.format('%.0f %.0f', request.spent, granted))
  redis.call('HSET', key, 'reserved_spent', spent, 'reserved_pending', pending + granted)
  return outcome
end

local outcomes = {}
for i, request in ipairs(args.requests) do outcomes[i] = reserve(request) end
return outcomes

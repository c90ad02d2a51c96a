#!lua flags=allow-oom
-- Does a bounded share of the upkeep that no single job or worker owns.
--
-- args: routes, reap (whether to trust that an expired lease means a dead worker), resend_ms
-- returns: {jobs taken from dead workers, messages sent again, 1 if more is waiting else 0}
-- events: job.failed for a job that keeps killing its worker, job.cancelled, batch.finished,
--         approval.decided for one that expires
--@include bulk_changes
--@include over_budget

local SHARE = 16
local CRASHED = '{"code":"crashed","message":"This job killed its worker again and again, '
  .. 'also when it ran alone. Look at its input and at the worker\'s memory limit."}'

local reaped, resent, more = 0, 0, false

local function due(key, time)
  local members = redis.call('ZRANGEBYSCORE', key, '-inf', time, 'LIMIT', 0, SHARE)
  more = more or #members == SHARE
  return members
end

-- What a later release wrote is moved back in line, so that it can't hold up the rest.
local function load_or_postpone(id, key, member)
  local batch, problem = load_batch(id or '')
  if problem == 'newer_format' then redis.call('ZADD', key, now + args.resend_ms, member) end
  if problem == 'missing' then redis.call('ZREM', key, member) end
  return batch
end

-- Crashes shared with other jobs only bring a job as far as running alone.
local function reap(batch, token, alone)
  set(batch, 'crashed', 1)
  if batch.session and redis.call('HGET', '$SESSION' .. batch.session, 'lock') == token then
    redis.call('HDEL', '$SESSION' .. batch.session, 'lock')
  end
  for _, index in ipairs(redis.call('SMEMBERS', '$SLICE_JOBS' .. token)) do
    local crashes = tonumber(redis.call('HGET', '$CRASHES' .. batch.id, index) or 0)
    if index == alone or crashes < $CRASHES_BEFORE_ALONE then crashes = crashes + 1 end
    count_lost_usage(batch, index, token, stop_running(batch, index))
    if crashes >= $CRASHES_BEFORE_FAILING then
      end_job(batch, index, unreported(batch, index, 'failed', CRASHED, crashes))
    else
      redis.call('HSET', '$CRASHES' .. batch.id, index, crashes)
      put_back(batch, index)
    end
    reaped = reaped + 1
  end
  drop_slice(batch, token)
  settle(batch)
end

if args.reap then
  for _, worker in ipairs(due('$HEARTBEATS', now)) do
    local advert = cjson.decode(redis.call('HGET', '$WORKERS', worker) or '{}')
    for _, route in ipairs(advert.routes or {}) do
      redis.call('SREM', '$SERVING' .. route, worker)
    end
    redis.call('HDEL', '$WORKERS', worker)
    redis.call('ZREM', '$HEARTBEATS', worker)
  end
  for _, token in ipairs(due('$LEASES', now)) do
    local slice = redis.call('HMGET', '$SLICE' .. token, 'batch', 'alone')
    local batch = load_or_postpone(slice[1], '$LEASES', token)
    if batch then reap(batch, token, slice[2]) end
  end
end

for _, id in ipairs(due('$WAKEUPS', now)) do
  redis.call('ZREM', '$WAKEUPS', id)
  local batch = load_or_postpone(id, '$WAKEUPS', id)
  if batch then offer(batch) end
end

for _, id in ipairs(due('$PENDING_APPROVALS', now)) do
  local batch = load_or_postpone(batch_id_of(id), '$PENDING_APPROVALS', id)
  if batch then
    decide(batch, id, 'expired')
    settle(batch)
  end
end

-- A deletion matters only while a turn that failed before it can be retried.
if redis.call('EXISTS', '$DELETED_SESSIONS') == 1 then
  local oldest = redis.call('ZRANGE', '$FINISHED', 0, 0, 'WITHSCORES')[2]
  for _, session in ipairs(due('$DELETED_SESSIONS', '(' .. (oldest or '+inf'))) do
    redis.call('ZREM', '$DELETED_SESSIONS', session)
  end
end

more = wake_over_budget() or more

-- A message that left the queue but was never claimed died with a worker, or was wiped.
for _, route in ipairs(args.routes) do
  for _, token in ipairs(due('$UNCLAIMED' .. route, now - args.resend_ms)) do
    local slice = redis.call('HMGET', '$SLICE' .. token, 'batch', 'message')
    if load_or_postpone(slice[1], '$UNCLAIMED' .. route, token) then
      redis.call('ZADD', '$UNCLAIMED' .. route, now, token)
      if not redis.call('LPOS', '$QUEUE' .. route, slice[2]) then
        redis.call('RPUSH', '$QUEUE' .. route, slice[2])
        resent = resent + 1
      end
    end
  end
  dispatch(route)
end

local changing_id = redis.call('SRANDMEMBER', '$BULK_CHANGES')
local changing = changing_id and load_batch(changing_id)
if changing then more = bulk_step(changing) or more end

return {reaped, resent, more and 1 or 0}

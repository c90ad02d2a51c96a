#!lua flags=allow-oom
-- Gives a worker the next batch whose shipments are due for a look. It keeps the batch for as
-- long as its heartbeat lasts, however long an upload takes.
--
-- args: worker, lease_ms
-- returns: {batch id, now, batch hash, plan, filed jobs, 1 if jobs are running or about to else 0,
--           shipment hash...} | {}
--@include batch

local function is_busy(batch)
  for _, token in ipairs(redis.call('ZRANGE', '$UNCLAIMED' .. batch.kind, 0, -1)) do
    if redis.call('HGET', '$SLICE' .. token, 'batch') == batch.id then return true end
  end
  return batch.running > 0 or redis.call('EXISTS', '$ANSWERED' .. batch.id) == 1
end

for _, id in ipairs(redis.call('ZRANGEBYSCORE', '$VISITS', '-inf', now, 'LIMIT', 0, 16)) do
  local batch, problem = load_batch(id)
  local holder = redis.call('HGET', '$COURIER' .. id, 'worker')
  local is_held = holder and holder ~= args.worker
    and tonumber(redis.call('ZSCORE', '$HEARTBEATS', holder) or 0) > now
  redis.call('ZADD', '$VISITS', now + args.lease_ms, id)
  if problem == 'missing' then
    redis.call('ZREM', '$VISITS', id)
  elseif batch and not is_held then
    redis.call('HSET', '$COURIER' .. id, 'worker', args.worker)
    local visit = {
      id, now, redis.call('HGETALL', batch.key),
      redis.call('HGET', '$COURIER' .. id, 'plan') or '{}',
      redis.call('LLEN', '$FILED' .. id), is_busy(batch) and 1 or 0,
    }
    for _, shipment in ipairs(redis.call('SMEMBERS', '$SHIPMENTS' .. id)) do
      visit[#visit + 1] = redis.call('HGETALL', '$SHIPMENT' .. shipment)
    end
    return visit
  end
end
return {}

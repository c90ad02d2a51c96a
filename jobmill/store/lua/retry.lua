#!lua flags=allow-oom
-- Starts a new round for a batch's failed jobs, and hands back a share of them.
--
-- args: batch, request (the same on a replay, and for the later steps of one retry)
-- returns: {'more' (call again) | 'done' | 'cancelling' | 'session_deleted' | 'evicted'
--           | 'missing' | 'newer_format', how many jobs this retry covers}
--@include bulk_changes
--@include provider_choice

local batch, problem = load_batch(args.batch)
if not batch then return {problem, 0} end
if batch.state == 'cancelling' then return {'cancelling', 0} end

-- It was deleted while the turn ran, or since the turn failed.
local function has_lost_its_session()
  local stored = redis.call('HMGET', batch.key, 'session_deleted', 'finished_at')
  local deleted_at = redis.call('ZSCORE', '$DELETED_SESSIONS', batch.session)
  return stored[1] or deleted_at and tonumber(deleted_at) >= tonumber(stored[2])
end

if batch.session and batch.failed > 0 and has_lost_its_session() then
  return {'session_deleted', 0}
end

if redis.call('HGET', batch.key, 'retry_request') ~= args.request then
  local size = batch.failed - batch.failed_evicted
  if size == 0 and batch.failed > 0 then return {'evicted', 0} end
  redis.call('HSET', batch.key, 'retry_request', args.request, 'retry_size', size)
  if size > 0 then
    let_provider_change(batch)
    set(batch, 'round', batch.round + 1)
    set(batch, 'retry_left', size)
    redis.call('SADD', '$BULK_CHANGES', batch.id)
    if batch.state == 'finished' then
      end_rest(batch)
      set(batch, 'state', 'running')
      redis.call('DEL', '$SETTLED' .. batch.id)
      redis.call('ZREM', '$FINISHED', batch.id)
      redis.call('ZADD', '$UNFINISHED', now, batch.id)
      if batch.session then
        redis.call('ZREM', '$FAILED_TURNS' .. batch.session, batch.id)
        queue_turn(batch)
      end
    end
  end
end
return {bulk_step(batch) and 'more' or 'done', redis.call('HGET', batch.key, 'retry_size')}

#!lua flags=allow-oom
-- Removes finished batches, with their keys' meanings, once the archive can answer for them.
--
-- args: batches, each with id and position (of its last event, as the archive describes it), and
--       is_early (before their retention has passed, so a single job's key must go on naming it)
-- returns: how many are no longer first in line
--@include batch
--@include topic

local function forget(batch, identity)
  if identity and redis.call('HGET', '$IDENTITY' .. identity, 'latest') == batch.id then
    redis.call('DEL', '$IDENTITY' .. identity)
  end
  local id = batch.id
  local digest, finished_at = unpack(redis.call('HMGET', batch.key, 'digest', 'finished_at'))
  if args.is_early and batch.single and digest then redis.call('ZADD', '$KEYED', finished_at, id) end
  redis.call('UNLINK', batch.key, '$INPUTS' .. id, '$RESULTS' .. id, '$PACKED' .. id,
    '$WAITING' .. id, '$FAILED' .. id, '$CRASHES' .. id, '$RESERVED' .. id, '$SETTLED' .. id,
    '$STEPS' .. id, '$APPROVALS' .. id, '$OUT_OF_BUDGET' .. id, '$SUBMITTED' .. id)
  redis.call('ZREM', '$BATCHES', id)
  redis.call('UNLINK', '$SERIES' .. id, '$TEXT_HASHES' .. id, '$RESTORED' .. id, '$RETRIES' .. id)
  if batch.session and batch.failed > 0 then redis.call('ZREM', '$FAILED_TURNS' .. batch.session, id) end
  return redis.call('ZREM', '$FINISHED', id)
end

local moved = 0
for _, described in ipairs(args.batches) do
  local batch, problem = load_batch(described.id)
  if problem == 'missing' then
    moved = moved + redis.call('ZREM', '$FINISHED', described.id)
  elseif problem then
    -- What a later release wrote goes back in line, so that it can't hold up the rest.
    redis.call('ZADD', '$FINISHED', 'XX', now, described.id)
  elseif batch.state == 'finished' and is_archived(batch) then
    local position, identity = unpack(redis.call('HMGET', batch.key, 'last_position', 'identity'))
    if position == described.position then moved = moved + forget(batch, identity) end
  end
end
return moved

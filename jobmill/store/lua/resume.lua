#!lua flags=allow-oom
-- Lets a paused batch go on, and sets its budget if one is given.
--
-- args: batch, and fields (a flat list, maybe empty) to set on it
-- returns: 'done' | 'missing' | 'newer_format'
--@include ending

local batch, problem = load_batch(args.batch)
if not batch then return problem end
if #args.fields > 0 then redis.call('HSET', batch.key, unpack(args.fields)) end
if batch.state == 'paused' then
  set(batch, 'state', 'running')
  redis.call('HDEL', batch.key, 'pause_code', 'pause_message')
  redis.call('DEL', '$SETTLED' .. batch.id)
  settle(batch)
end
return 'done'

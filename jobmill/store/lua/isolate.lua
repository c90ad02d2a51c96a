#!lua flags=allow-oom
-- Notes that a job is about to have its process to itself, so that a crash now is its own.
--
-- args: token, worker, index
-- returns: 'isolated' | 'stale'

if redis.call('HGET', '$SLICE' .. args.token, 'worker') ~= args.worker then return 'stale' end
redis.call('HSET', '$SLICE' .. args.token, 'alone', args.index)
return 'isolated'

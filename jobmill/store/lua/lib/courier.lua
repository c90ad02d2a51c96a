-- Fences a courier's scripts: only the worker that is visiting a batch may change its shipments.
--@include ending

local batch = redis.call('HGET', '$COURIER' .. args.batch, 'worker') == args.worker
  and load_batch(args.batch)
if not batch then return 'stale' end

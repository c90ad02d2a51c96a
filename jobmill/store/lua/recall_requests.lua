#!lua flags=allow-oom
-- Hands back the first jobs that are filed for a Batch API. Those that weren't erased file their
-- requests again. A poller that has read these loses its turn, and the next undoes its upload.
--
-- args: batch, most
-- returns: 'done' | 'stale'
--@include eraser
--@include ending

local batch = load_batch(args.batch)
if batch and recall_filed(batch, args.most) > 0 then
  redis.call('DEL', '$POLLER' .. batch.id)
  settle(batch)
end
return reply('done')

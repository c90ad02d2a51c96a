#!lua flags=allow-oom
-- Fixes the range of topic entries that is archived next, and gives one worker a while to
-- write it. Whoever repeats the work gets the same range, and so writes the same files.
--
-- args: worker, after (the cursor that the worker read from), last (the end it proposes), lease_ms
-- returns: {'fixed', the range's end} | {'taken'}

local archive = read_hash('$ARCHIVE')
if (archive.cursor or '0-0') ~= args.after
    or archive.writer and archive.writer ~= args.worker and tonumber(archive.writer_until) > now then
  return {'taken'}
end
local last = archive.chunk_end or args.last
redis.call('HSET', '$ARCHIVE', 'chunk_end', last, 'writer', args.worker,
  'writer_until', now + args.lease_ms)
return {'fixed', last}

#!lua flags=allow-oom
-- Stops dispatching a batch. Calls in flight finish, and its other jobs are handed back.
--
-- args: batch, code, message
-- returns: 'done' | 'missing' | 'newer_format'
--@include ending

local batch, problem = load_batch(args.batch)
if not batch then return problem end
pause(batch, args.code, args.message)
settle(batch)
return 'done'

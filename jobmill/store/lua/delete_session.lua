#!lua flags=allow-oom
-- Cancels a share of a session's unfinished turns and, with the last of them, deletes it.
-- A turn that is running loses its lock, so its commit ends it as cancelled and writes nothing.
--
-- args: session
-- returns: 'more' (call again) | 'deleted' | 'newer_format'
-- events: job.cancelled for each turn that wasn't running, and approval.decided
--@include bulk_changes

local SHARE = 200
local DELETED = '{"code":"session_deleted","message":"The session was deleted before this turn ended."}'

local key = '$SESSION' .. args.session
if tonumber(redis.call('HGET', key, 'format_version') or 0) > $FORMAT_VERSION then
  return 'newer_format'
end

local ids = redis.call('LRANGE', '$SESSION_QUEUE' .. args.session, -SHARE, -1)
for _, id in ipairs(ids) do
  if select(2, load_batch(id)) == 'newer_format' then return 'newer_format' end
end

-- Last first, so that no ending releases a turn that is about to be cancelled.
for i = #ids, 1, -1 do
  local turn = load_batch(ids[i])
  set(turn, 'session_deleted', 1)
  begin_cancel(turn)
  withdraw_approvals(turn, 1)
  for _, index in ipairs(take_jobs(turn, 1, '+inf')) do
    end_job(turn, index, unreported(turn, index, 'cancelled', DELETED))
  end
  settle(turn)
end
if #ids == SHARE then return 'more' end

redis.call('UNLINK', key, '$SESSION_TURNS' .. args.session, '$SESSION_KEYS' .. args.session,
  '$UNSEEN_TURNS' .. args.session, '$FAILED_TURNS' .. args.session)
redis.call('ZADD', '$DELETED_SESSIONS', now, args.session)
redis.call('ZREM', '$SESSIONS', args.session)
return 'deleted'

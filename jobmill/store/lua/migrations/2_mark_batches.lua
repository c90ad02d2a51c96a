#!lua flags=allow-oom
-- Marks a share of the batches and single jobs as format 2, which format 1's scripts won't touch,
-- and lists the turns that failed under their sessions.
--
-- args: index (a sorted set of their ids), cursor (ZSCAN's)
-- returns: {the next cursor, {session, when created, submitter} for each turn of a living session,
--           {prompt version, options} for each prompt that is part of a key's meaning}

local cursor, found = unpack(redis.call('ZSCAN', args.index, args.cursor, 'COUNT', 2000))
local turns, prompts, seen = {}, {}, {}
for i = 1, #found, 2 do
  local key = '$BATCH' .. found[i]
  local format, session, created_at, submitter, identity, prompt = unpack(redis.call('HMGET', key,
    'format_version', 'session', 'created_at', 'submitted_by', 'identity', 'prompt_version'))
  if format == '1' then redis.call('HSET', key, 'format_version', 2) end
  local deleted_at = session and redis.call('ZSCORE', 'jobmill:deleted-sessions', session) or 0
  if session and tonumber(created_at) > tonumber(deleted_at) then
    turns[#turns + 1] = {session, created_at, submitter or ''}
    if redis.call('HGET', key, 'failed') == '1' then
      redis.call('ZADD', '$FAILED_TURNS' .. session, created_at, found[i])
    end
  end
  if identity and prompt and not seen[prompt] then
    seen[prompt], prompts[#prompts + 1] = true, {prompt, redis.call('HGET', key, 'options')}
  end
end
return {cursor, turns, prompts}

#!lua flags=allow-oom
-- Ends jobs, or hands them back, if their tokens are still current. A lease that has run out
-- but hasn't been swept still counts. Result, session, counters and event go in together.
--
-- args: worker, request (the same on a replay), provider, cache_ms, cache_scopes, and endings.
--       Each has token, batch, index, status and counters; then optionally attempts (if not 1),
--       usage, error, model, failed_input, digest, session {fields, turns} and submitted (jobs,
--       each with id, fields and input); or for the status 'returned',
--       delay_ms, pause, files (it has a request for the provider's Batch API) and
--       approval {id, ms} (for a person)
-- bulk: for each ending the job's own fields or its request, then its cache entry
-- returns: for each ending, 'committed' | 'stale' | 'newer_format'
-- events: job.<status> for each job that ends, batch.finished after a batch's last, and
--         approval.requested
--@include bulk_changes
--@include cache
--@include failing
--@include provider

local SESSION_GONE = '{"code":"session_deleted",'
  .. '"message":"The session was deleted or replaced while this turn ran."}'

local touched = {}  -- For each batch, the digests that it has cached.

local function counts_a_result(name)
  return name == 'cached' or name == 'flagged' or string.find(name, '^figure:')
end

-- Returns false if the session was deleted or replaced since the claim.
local function unlock_session(batch, ending)
  local key = '$SESSION' .. batch.session
  if redis.call('HGET', key, 'lock') ~= ending.token then return false end
  redis.call('HDEL', key, 'lock')
  if ending.session then
    redis.call('HSET', key, 'format_version', $FORMAT_VERSION, unpack(ending.session.fields))
    if batch.runs_at then redis.call('HSET', key, 'runs_at', batch.runs_at, 'ran_model', batch.model) end
    for _, turn in ipairs(ending.session.turns) do
      redis.call('RPUSH', '$SESSION_TURNS' .. batch.session, turn)
    end
    redis.call('ZADD', '$SESSIONS', now, batch.session)
  end
  return true
end

-- Of a job that was erased while it ran, or that may submit no more, only what it has cost is kept.
local function end_without_result(batch, ending, status, error_json)
  for name, amount in pairs(ending.counters) do
    if not counts_a_result(name) then count(batch, name, amount) end
  end
  ending.session = nil
  if batch.session then unlock_session(batch, ending) end
  local remains = unreported(batch, ending.index, status, error_json, ending.attempts or 1)
  remains.usage, remains.model = ending.usage, ending.model
  end_job(batch, ending.index, remains)
end

local function apply(batch, ending, cache_entry)
  stop_running(batch, ending.index)
  if is_erased(batch, ending.index) or ending.submitted and batch.state == 'cancelling' then
    return end_without_result(batch, ending, 'cancelled')
  elseif ending.submitted and not may_submit(batch, #ending.submitted) then
    return end_without_result(batch, ending, 'failed', TOO_MANY_JOBS)
  end
  for name, amount in pairs(ending.counters) do count(batch, name, amount) end
  if ending.status ~= 'returned' or ending.files then note_provider(batch, args.provider) end
  if batch.session and not unlock_session(batch, ending) and ending.status ~= 'failed' then
    end_job(batch, ending.index, unreported(batch, ending.index, 'cancelled', SESSION_GONE, 1))
  elseif pauses_for(batch, ending) then
    close_steps(batch, ending.index, true)  -- As for a retry, so that it doesn't replay its failure.
    hand_back(batch, ending.index, 0)
  elseif ending.status ~= 'returned' then
    end_job(batch, ending.index, ending)
    if ending.submitted then start_submitted(batch, ending.submitted) end
    if ending.status == 'succeeded' and not ending.counters.cached then note_success(batch) end
    if ending.digest and args.cache_ms ~= '0' then
      write_cache(batch, ending.digest, cache_entry)
      append(touched[batch], ending.digest)
    end
  elseif batch.state == 'cancelling' then
    end_job(batch, ending.index, unreported(batch, ending.index, 'cancelled'))
  elseif ending.approval then
    await_approval(batch, ending.index, ending.approval.id, ending.fields, ending.approval.ms)
  elseif ending.files then
    file_request(batch, ending.index, ending.fields)
  else
    hand_back(batch, ending.index, ending.delay_ms)
    if ending.pause then pause(batch, ending.pause.code, ending.pause.message) end
  end
end

-- A worker makes one call at a time, so a replay is of its last, and gets the same answer.
local RECEIPT_MS = 3600000
local receipt_key, request = '$RECEIPT' .. args.worker, args.request
local receipt = redis.call('GET', receipt_key) or ''
if string.sub(receipt, 1, #request) == request then
  return cjson.decode(string.sub(receipt, #request + 1))
end

local slices = {}
for _, ending in ipairs(args.endings) do
  slices[ending.token] = slices[ending.token] or {batch_id = ending.batch, indexes = {}, held = {}}
  append(slices[ending.token].indexes, ending.index)
end

-- The fence: a job is held if its slice is still this worker's, and still has it.
for token, slice in pairs(slices) do
  local worker, batch_id = unpack(redis.call('HMGET', '$SLICE' .. token, 'worker', 'batch'))
  slice.batch, slice.problem = load_batch(slice.batch_id)
  if slice.batch and worker == args.worker and batch_id == slice.batch_id then
    local key = '$SLICE_JOBS' .. token
    for i, is_member in ipairs(redis.call('SMISMEMBER', key, unpack(slice.indexes))) do
      slice.held[slice.indexes[i]] = is_member == 1
    end
    redis.call('SREM', key, unpack(slice.indexes))
    if redis.call('EXISTS', key) == 0 then drop_slice(slice.batch, token) end
    touched[slice.batch] = {}
  end
end

local outcomes = {}
for i, ending in ipairs(args.endings) do
  local slice = slices[ending.token]
  if slice.held[ending.index] then
    slice.held[ending.index], ending.fields = false, ARGV[2 * i]
    apply(slice.batch, ending, ARGV[2 * i + 1])
    outcomes[i] = 'committed'
  else
    outcomes[i] = slice.problem == 'newer_format' and slice.problem or 'stale'
  end
end

for batch, digests in pairs(touched) do
  if #digests > 0 then redis.call('HDEL', '$COMPUTING' .. batch.id, unpack(digests)) end
  settle(batch)
end
redis.call('SET', receipt_key, request .. cjson.encode(outcomes), 'PX', RECEIPT_MS)
return outcomes

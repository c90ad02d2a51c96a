-- The one path by which every job ends and every batch finishes.
--@include dispatch
--@include records
--@include follow_ups
--@include approvals
--@include memory

local function end_job(batch, index, ending)
  local status, record = ending.status, job_record(batch, index, ending)
  append(batch.records, index, record)
  if status == 'failed' then
    redis.call('RPUSH', '$FAILED' .. batch.id, index)
  else
    append(batch.spent_inputs, index)
  end
  if batch.crashed then redis.call('HDEL', '$CRASHES' .. batch.id, index) end
  if batch.has_deferrals then redis.call('HDEL', '$DEFERRALS' .. batch.id, index) end
  if batch.provider_batch then forget_answers(batch, index) end
  close_steps(batch, index, status == 'failed')
  count(batch, status, 1)
  count(batch, 'record_bytes', #record)
  publish(batch, 'job.' .. status, job_id(batch, index), record)
end

-- A running job has left its slice, however that came about. Returns what it held of a budget.
local function stop_running(batch, index)
  count(batch, 'running', -1)
  local held = has_team_holds() and release_team_hold(batch.id .. '.' .. index) or 0
  local reserved = batch.budget and redis.call('HGET', '$RESERVED' .. batch.id, index)
  if reserved then
    local spent, pending = string.match(reserved, '(%d+) (%d+)')
    count_for_budget(batch, 'reserved_spent', 0 - spent)
    count_for_budget(batch, 'reserved_pending', 0 - pending)
    held = math.max(held, spent + pending)
    redis.call('HDEL', '$RESERVED' .. batch.id, index)
  end
  return held
end

local function release_next_turn(batch)
  local queue = '$SESSION_QUEUE' .. batch.session
  redis.call('LREM', queue, 1, batch.id)
  set(batch, 'blocked', false)
  local next_id = redis.call('LINDEX', queue, 0)
  local next_turn = next_id and load_batch(next_id)
  if next_turn and next_turn.blocked then
    set(next_turn, 'blocked', false)
    offer(next_turn)
  end
end

local function wake_waiters(batch)
  if redis.call('EXISTS', '$SETTLED' .. batch.id) == 0 then
    redis.call('RPUSH', '$SETTLED' .. batch.id, 1)
  end
end

-- Call as a batch may leave a pause, or its finish for a retry. That time wasn't spent running.
local function end_rest(batch)
  local field = batch.state == 'paused' and 'paused_at' or batch.state == 'finished' and 'finished_at'
  local since = field and redis.call('HGET', batch.key, field)
  if not since then return end
  redis.call('HINCRBY', batch.key, 'idle_ms', math.max(now - since, 0))
  set(batch, field, false)
end

local function finish(batch)
  end_rest(batch)
  set(batch, 'state', 'finished')
  set(batch, 'finished_at', now)
  redis.call('HDEL', batch.key, 'pause_code', 'pause_message')
  local record = not batch.single and batch_record(batch)
  if record then publish(batch, 'batch.finished', batch.id, record) end
  if batch.follow_ups then
    start_follow_ups(batch, record or redis.call('HGET', '$RESULTS' .. batch.id, 0))
  end
  redis.call('ZREM', '$UNFINISHED', batch.id)
  redis.call('ZADD', '$FINISHED', now, batch.id)
  redis.call('SREM', '$BULK_CHANGES', batch.id)
  if not batch.single then redis.call('UNLINK', '$COMPUTING' .. batch.id) end
  if batch.root and batch.failed == 0 then redis.call('SREM', '$SUBMITTED' .. batch.root, batch.id) end
  if batch.session then release_next_turn(batch) end
  if batch.session and batch.failed > 0 then
    redis.call('ZADD', '$FAILED_TURNS' .. batch.session, batch.created_at, batch.id)
  end
  if batch.provider_batch then forget_poller(batch) end
  wake_waiters(batch)
end

-- Ends every script that changed a batch: saves it, then finishes it or dispatches more of it.
local function settle(batch)
  save_records(batch)
  save_counters(batch)
  local ended = batch.succeeded + batch.failed + batch.skipped + batch.cancelled
  update_expected(batch, ended)
  if batch.state ~= 'finished' and batch.sealed and ended == batch.total
      and batch.retry_left == 0 and batch.remote_batches == 0 then
    finish(batch)
  elseif batch.state == 'paused' and batch.running == 0 then
    wake_waiters(batch)
  end
  if batch.last_position then set(batch, 'last_position', batch.last_position) end
  offer(batch)
end

local function pause(batch, code, message)
  if batch.state ~= 'running' then return end
  set(batch, 'state', 'paused')
  redis.call('HSET', batch.key, 'pause_code', code, 'pause_message', message, 'paused_at', now)
  if code == 'budget_reached' and batch.root and budget_left(batch) then
    redis.call('SADD', '$OUT_OF_BUDGET' .. batch.root, batch.id)
  end
  if code == 'team_budget_reached' then redis.call('SADD', '$OVER_BUDGET', batch.id) end
  recall_slices(batch)
end

local function unpause(batch)
  end_rest(batch)
  set(batch, 'state', 'running')
  redis.call('HDEL', batch.key, 'pause_code', 'pause_message')
  redis.call('DEL', '$SETTLED' .. batch.id)
end

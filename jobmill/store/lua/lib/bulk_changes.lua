-- Cancelling and retrying, a bounded step at a time whatever the batch's size. The caller
-- repeats steps until none is left, and the sweep takes over if the caller dies.
--@include ending

local BULK_STEP = 500

local function cancel_step(batch)
  if batch.provider_batch then
    recall_filed(batch, BULK_STEP)
    recall_followers(batch, '-inf', '+inf', BULK_STEP)
  end
  withdraw_approvals(batch, BULK_STEP)
  local indexes = take_jobs(batch, BULK_STEP, '+inf')
  for _, index in ipairs(indexes) do
    end_job(batch, index, unreported(batch, index, 'cancelled'))
  end
  return #indexes == BULK_STEP
end

-- Jobs that fail again join the list's far end, past the `retry_left` that this retry owns.
local function retry_step(batch)
  local indexes = redis.call('LPOP', '$FAILED' .. batch.id, math.min(batch.retry_left, BULK_STEP))
  for _, index in ipairs(indexes) do
    hand_back(batch, index, 0)
    if not batch.single then redis.call('HINCRBY', '$RETRIES' .. batch.id, index, 1) end
  end
  redis.call('HDEL', '$RESULTS' .. batch.id, unpack(indexes))
  count(batch, 'failed', -#indexes)
  set(batch, 'retry_left', batch.retry_left - #indexes)
  return batch.retry_left > 0
end

-- Returns true while there is more to do at once.
local function bulk_step(batch)
  local more = false
  if batch.retry_left > 0 then more = retry_step(batch) end
  if batch.state == 'cancelling' then
    more = cancel_step(batch) or more
  elseif not more then
    redis.call('SREM', '$BULK_CHANGES', batch.id)
  end
  settle(batch)
  return more
end

local function begin_cancel(batch)
  if batch.state == 'finished' or batch.state == 'cancelling' then return end
  end_rest(batch)
  set(batch, 'state', 'cancelling')
  set(batch, 'sealed', 1)
  set(batch, 'was_cancelled', 1)
  redis.call('DEL', '$SETTLED' .. batch.id)
  redis.call('SADD', '$BULK_CHANGES', batch.id)
  recall_slices(batch)
end

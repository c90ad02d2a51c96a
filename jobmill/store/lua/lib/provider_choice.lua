-- Where workers have different providers, a batch's text goes to one of them. Its `runs_at` is the
-- provider whose worker took it first, or else that of its session's last turn with the same model.
--@include ending

local OTHER_PROVIDER = 'It began at a provider that no live worker has. Start a worker of that '
  .. 'provider and resume it, or resume it now to send the rest to another.'

-- Whether a live worker of the batch's route advertises this value.
local function is_served_with(batch, name, value)
  for _, worker in ipairs(redis.call('SMEMBERS', '$SERVING' .. batch.route)) do
    if tonumber(redis.call('ZSCORE', '$HEARTBEATS', worker) or 0) >= now
        and cjson.decode(redis.call('HGET', '$WORKERS', worker) or '{}')[name] == value then
      return true
    end
  end
  return false
end

-- Returns whether a worker with this provider and this model of its own may run the batch.
local function take_for_provider(batch, provider, model)
  if not provider then return true end
  if batch.session and not batch.runs_at then
    local earlier = redis.call('HMGET', '$SESSION' .. batch.session, 'runs_at', 'ran_model')
    if earlier[2] == batch.model then set(batch, 'runs_at', earlier[1]) end
  end
  if provider == batch.runs_at then return true end
  if batch.runs_at and is_served_with(batch, 'provider_id', batch.runs_at) then return false end
  -- One that holds no answer yet may have begun at a mistaken address.
  if batch.runs_at and batch.provider and batch.state ~= 'cancelling' then
    pause(batch, 'other_provider', OTHER_PROVIDER)
    return false
  end
  if batch.model and batch.model ~= model and is_served_with(batch, 'model', batch.model) then
    return false
  end
  set(batch, 'runs_at', provider)
  return true
end

-- Whoever resumes or retries a batch whose provider is gone wants the present workers to run it.
local function let_provider_change(batch)
  if batch.runs_at and not is_served_with(batch, 'provider_id', batch.runs_at) then
    set(batch, 'runs_at', false)
  end
end

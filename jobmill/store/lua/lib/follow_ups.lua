-- The jobs that a batch leads to: those of `then` and `link`, and those that its handlers submit.
-- Each is created inside the script that ends what it follows, so no crash can lose or repeat one.
--@include dispatch
--@include budget

local INHERITED = {
  'model', 'price', 'priority', 'metadata', 'submitted_by', 'trace_context', 'depth', 'runs_at',
}

-- `before` is the batch's hash, and `own` a flat list of fields, which win over inherited ones.
local function start_job_after(batch, before, id, own, input)
  local fields = {'single', 1, 'sealed', 1, 'total', 1, 'root', batch.root or batch.id}
  local function add(name, value)
    fields[#fields + 1] = name
    fields[#fields + 1] = value
  end
  for _, name in ipairs(INHERITED) do
    if before[name] then add(name, before[name]) end
  end
  if before.budget then add('budget', string.format('%.0f', math.max(budget_left(batch) or 0, 0))) end
  for i = 1, #own, 2 do add(own[i], own[i + 1]) end
  redis.call('HSET', '$INPUTS' .. id, 0, input)
  local job = create_batch(id, fields)
  if job.session then queue_turn(job) end
  offer(job)
end

-- `record` is the finished job's or batch's, and becomes each follow-up's input.
local function start_follow_ups(batch, record)
  local before = read_hash(batch.key)
  local known = '{"id":"1","after":"' .. batch.id .. '"'
    .. (before.metadata and ',"metadata":' .. before.metadata or '') .. '}'
  for _, follow_up in ipairs(cjson.decode(batch.follow_ups)) do
    if follow_up.is_notice or not batch.was_cancelled then
      local id = 'j-' .. new_token()
      redis.call('HSET', batch.key, follow_up.is_notice and 'notice_id' or 'follow_up_id', id)
      start_job_after(batch, before, id, follow_up.fields, known .. '\n\n' .. record)
    end
  end
end

local MOST_FROM_ONE_JOB = 10000
local TOO_MANY_JOBS = '{"code":"too_many_jobs","message":"A batch may lead to 10,000 jobs for each '
  .. 'of its own, and this job would pass that."}'

local function may_submit(batch, jobs)
  local root = budget_key(batch)
  local own = math.max(sum_of(root, {'total'}), 1)
  return sum_of(root, {'submitted'}) + jobs <= MOST_FROM_ONE_JOB * own
end

local function start_submitted(batch, jobs)
  save_counters(batch)  -- So that they are told what is left of the budget.
  count_for_budget(batch, 'submitted', #jobs)
  local before, has_root = read_hash(batch.key), redis.call('EXISTS', budget_key(batch)) == 1
  for _, job in ipairs(jobs) do
    if has_root then redis.call('SADD', '$SUBMITTED' .. (batch.root or batch.id), job.id) end
    start_job_after(batch, before, job.id, job.fields, job.input)
  end
end

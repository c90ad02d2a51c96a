#!lua flags=no-writes
-- Adds up the jobs left in a page of the unfinished batches and single jobs.
--
-- args: first and last (ranks among the unfinished, oldest first)
-- returns: for each kind, {kind, waiting, running, paused, the oldest one's age in ms, less its pauses}

local rows, by_kind = {}, {}
for _, id in ipairs(redis.call('ZRANGE', '$UNFINISHED', args.first, args.last)) do
  local kind, state, created_at, total, running, succeeded, failed, skipped, cancelled, awaiting, idle =
    unpack(redis.call('HMGET', '$BATCH' .. id, 'kind', 'state', 'created_at', 'total', 'running',
      'succeeded', 'failed', 'skipped', 'cancelled', 'awaiting', 'idle_ms'))
  if kind then
    if not by_kind[kind] then
      by_kind[kind] = {kind, 0, 0, 0, 0}
      rows[#rows + 1] = by_kind[kind]
    end
    local row = by_kind[kind]
    running = tonumber(running or 0)
    local left = (total or 0) - running - (succeeded or 0) - (failed or 0) - (skipped or 0)
      - (cancelled or 0) - (awaiting or 0)
    row[4] = row[4] + (awaiting or 0)  -- More workers wouldn't help a job that awaits approval.
    row[3] = row[3] + running
    if state == 'paused' then
      row[4] = row[4] + left
    elseif left + running > 0 then
      row[2] = row[2] + left
      row[5] = math.max(row[5], now - created_at - (idle or 0))
    end
  end
end
return rows

-- All access to the cache. A result is reused only under the same model and the same scope, which
-- stands for the worker's provider and for its version of the kind's code.
--
-- args: cache_ms (as text, since Lua is slow to spell a number), cache_scopes
--@include batch
--@include pages

local function cache_key(batch, digest)
  return '$CACHE' .. (args.cache_scopes[batch.kind] or '') .. ':' .. batch.model .. ':' .. digest
end

-- Until they expire, the cache may hold the marks that format 1 made there for running jobs.
local function is_result(entry)
  return entry and string.sub(entry, 1, 1) == '{'
end

local function is_cached(batch, digest)
  return is_result(redis.call('GET', cache_key(batch, digest)))
end

local function write_cache(batch, digest, result)
  send('SET', cache_key(batch, digest), result, 'PX', args.cache_ms)  -- No lasting key.
end

-- For as many of the digests as fit, false or a result, whose life starts anew.
local function read_cache(batch, digests, most_bytes)
  local keys = {}
  for i, digest in ipairs(digests) do keys[i] = cache_key(batch, digest) end
  local results = read_page(#keys, function(first, last)
    return redis.call('MGET', unpack(keys, first, last))
  end, most_bytes)
  for i, entry in ipairs(results) do
    results[i] = is_result(entry) and entry
    if results[i] then redis.call('PEXPIRE', keys[i], args.cache_ms) end
  end
  return results
end

-- Of a batch's identical jobs one leads, and the others follow once its result is cached. Returns
-- for each digest the token and the index of the job that last set out to compute it.
local function read_leaders(batch, digests)
  local leaders = {}
  for i, leader in ipairs(redis.call('HMGET', '$COMPUTING' .. batch.id, unpack(digests))) do
    if leader then leaders[digests[i]] = leader end
  end
  return leaders
end

-- 'running', 'ended' (without a result, so its followers ask for themselves, all at once) or nil.
local function state_of_leader(batch, leader, own_index)
  local token, index = string.match(leader, '(%d+) (%d+)')
  if index == own_index then return end
  if has_ended(batch, index) then return 'ended' end
  if redis.call('SISMEMBER', '$SLICE_JOBS' .. token, index) == 1 then return 'running' end
end

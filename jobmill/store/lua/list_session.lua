#!lua flags=no-writes
-- Reads what a listing shows of each session.
--
-- bulk: the sessions' keys
-- returns: for each, {id, turns, updated_at}, all nil if it has been deleted

local rows = {}
for i = 2, #ARGV do
  rows[i - 1] = redis.call('HMGET', '$SESSION' .. ARGV[i], 'id', 'turns', 'updated_at')
end
return rows

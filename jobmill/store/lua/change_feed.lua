-- Changes what is stored of sources, all at once. A worker does so under its account's lease.
--
-- args: lease and holder, or neither; changes, each with commands, and maybe a condition: a hash's
--   key and field, which must exist and, if there is a third part, have that value.
-- returns: 'stale' | 'changed'
--@include lease

if args.lease and not holds(args.lease, args.holder) then return 'stale' end

for _, change in ipairs(args.changes) do
  local only_if = change.only_if
  local found = not only_if or redis.call('HGET', only_if[1], only_if[2])
  if found and not (only_if and only_if[3] and only_if[3] ~= found) then
    for _, command in ipairs(change.commands) do redis.call(unpack(command)) end
  end
end
return 'changed'

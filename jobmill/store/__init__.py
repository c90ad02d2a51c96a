"""Everything that knows where data lives: Redis keys, Lua transitions, topic and archive."""

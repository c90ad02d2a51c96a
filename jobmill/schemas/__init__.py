"""The shapes of jobs, results, events, sessions and suites. No I/O."""

"""What the measures share: a loopback provider, tickets, processes and the report."""

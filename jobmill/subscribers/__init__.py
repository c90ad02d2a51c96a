"""Reading the result stream: subscriptions, groups and webhooks."""

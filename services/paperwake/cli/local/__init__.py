"""A whole system on one machine: Redis, a mailbox and the services as child processes."""

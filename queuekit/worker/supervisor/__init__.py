"""The process that holds the leases. It runs no user code, so it is always free to renew them."""

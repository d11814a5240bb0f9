"""What the scenarios stand on: a cluster, the clients' drivers, and ways to wait for states."""

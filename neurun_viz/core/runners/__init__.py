"""Other runtimes, each in a worker process."""

"""Executors, which run jobs in this process, in a process pool or on Ray, and the jobs."""

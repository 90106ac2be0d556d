-- For the jobs that workers push, or a store full of chains could never be drained.

run_even_if_full()

batch_sizes: []  # sizes to time, the first for the tables; [] times the opt, min and max shapes
warmup_s: null  # untimed seconds per shape; null means 0.2 for the first and 0.02 for the others
duration_s: null  # timed seconds per shape; null means 0.25 to 1, until there are enough runs
min_runs: 10
max_runs: 10000

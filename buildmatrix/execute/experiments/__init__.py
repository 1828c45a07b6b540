"""Plans a run or a gate as an experiment, and takes it through building and timing."""

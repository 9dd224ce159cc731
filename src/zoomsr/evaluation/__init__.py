"""Quality scores and speed benchmarks."""

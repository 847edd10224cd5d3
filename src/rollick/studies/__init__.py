"""Work that spans many runs: sweeps, tuning and reports."""

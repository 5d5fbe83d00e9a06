"""Plain data that the stages hand on: frames, snapshots, samples, rules and errors."""

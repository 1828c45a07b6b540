"""From records to deltas and verdicts."""

"""The sentences at the top of a report: what happened, why, and what to do."""

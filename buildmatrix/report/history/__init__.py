"""What `track` writes: a night's report (`night_view`), and the history's page (`page`, from `page_data`)."""

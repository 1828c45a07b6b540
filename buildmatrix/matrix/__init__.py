"""From a recipe to a list of variants, without building or installing anything."""

"""From typed columns to the matrices that models read."""

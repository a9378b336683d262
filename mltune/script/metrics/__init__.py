"""Reading a command's metric: parsing reports, inferring the curve once, and applying it."""

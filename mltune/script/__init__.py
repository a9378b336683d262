"""A user's command or function as a study's objective."""

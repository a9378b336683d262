"""The fitted model that ships: preprocessing, ensemble members and prediction."""

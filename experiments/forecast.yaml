# mltune tune experiments/forecast.yaml
# Look for: the models over all series use the promotions, and so beat ETS, Theta and the baselines.
data: {sample: store_sales}
forecast: {horizon: 14, known: [promotion]}
split: {folds: 3}
model:
  choice:
    - {type: naive}
    - {type: ets}
    - {type: theta}
    - {type: intermittent}
    - {type: lag_boosting}
    - {type: lag_mlp}
search: {strategy: grid}
final: ensemble

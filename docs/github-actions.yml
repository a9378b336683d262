# Copy to .github/workflows/model.yml, with your spec as model.yaml.
name: model
on:
  pull_request:
  release:
    types: [published]

# Releases run serially, so that each sees the earlier test evaluations.
concurrency:
  group: ${{ github.event_name == 'release' && 'ledger' || github.run_id }}
  queue: max  # by default, a third release would cancel the pending one

jobs:
  model:
    runs-on: ubuntu-latest
    permissions: {contents: write}
    env: {MLTUNE_LEDGER: ledger/ledger.db}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: {python-version: "3.15"}
      - run: pip install -r requirements.txt  # with the line: mltune-cli @ git+URL_OF_THE_REPOSITORY

      # The ledger has to outlive the runner. Anyone who can read this branch can guess at the data.
      - name: Fetch the ledger
        run: |
          if [ -n "$(git ls-remote --heads origin mltune-ledger)" ]; then
            git fetch origin mltune-ledger:mltune-ledger
            git worktree add ledger mltune-ledger
          else
            git worktree add --detach ledger
            git -C ledger switch --orphan mltune-ledger
          fi

      - name: Gate on validation rows
        run: |
          mltune tune model.yaml --out run --require "rmse<60"
          mltune report run

      - name: Score the test rows
        if: github.event_name == 'release'
        run: mltune evaluate run --require "rmse<65"

      - name: Keep the ledger
        if: always() && github.event_name == 'release'
        run: |
          git -C ledger add ledger.db
          git -C ledger -c user.name=ci -c user.email=ci@localhost commit --allow-empty -m "Record a test evaluation"
          git -C ledger push origin mltune-ledger

      - uses: actions/upload-artifact@v7
        if: always()
        with: {name: run, path: run}

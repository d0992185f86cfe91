# Recomputes a pipeline from nothing, and fails if its results have drifted from its lock.
#
# To use it for your own analysis: run `lssflow lock` and commit the lock, copy this file, set
# PIPELINE, and set the repository variables LSSFLOW_GIT and LSSFLOW_REV to lssflow's URL and commit.
name: reproduce

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

env:
  PIPELINE: pipelines/quick.yaml
  LSSFLOW_GIT: ${{ vars.LSSFLOW_GIT }}
  LSSFLOW_REV: ${{ vars.LSSFLOW_REV }}

jobs:
  reproduce:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Install lssflow
        run: |
          rustup update stable
          if [ -n "$LSSFLOW_GIT" ]; then
            cargo +stable install --locked --git "$LSSFLOW_GIT" --rev "$LSSFLOW_REV" lssflow
          else
            cargo +stable install --locked --path .
          fi
      - name: Reproduce
        run: lssflow reproduce "$PIPELINE" --out results --junit results/junit.xml --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results
          path: results

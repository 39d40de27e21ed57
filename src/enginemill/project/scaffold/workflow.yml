# Builds what a pull request would merge, and compares it with the branch that it is for.
# enginemill wrote this file once, and will not change it.
name: @NAME@

on: pull_request

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # Shared runners are noisy, so only a large slowdown counts. Use 0.1 on a quiet machine.
  MAX_SLOWDOWN: "0.5"
@TELEMETRY@

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
        working-directory: @FOLDER@
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2  # the merge of the pull request, and the base as its first parent
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: @PYTHON@

      - name: Install
        run: python -m pip install -r @REQUIREMENTS@

      # Give the remote's credentials to this step alone, and make them read-only. For S3:
      #   env:
      #     AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      #     AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
      # An engine that nobody pushed is built by the next step.
      - name: Pull
        run: dvc pull --allow-missing --with-deps dvc.yaml

      - name: Build
        id: build
        run: dvc repro

      # A missed budget fails the build, and its table is needed most of all.
      - name: Check
        if: ${{ !cancelled() && steps.build.outcome != 'skipped' }}
        env:
          BUILD: ${{ steps.build.outcome }}
        run: |
          base=$(git rev-parse --short HEAD^1)
          stored=$(git ls-tree -r --name-only "$base" -- metrics)
          {
            if [[ $BUILD != success ]]; then
              printf '**The Build step failed.** Its log has the cause.\n\n'
            fi
            if [[ $stored == */accuracy.json* ]]; then
              enginemill check --against "$base" --max-slowdown "$MAX_SLOWDOWN"
            else
              printf 'The base has no metrics, so only the budgets are checked.\n\n'
              enginemill check
            fi
          } 2>&1 | tee -a "$GITHUB_STEP_SUMMARY"

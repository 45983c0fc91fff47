# Copy this to .github/workflows/ in the project that you benchmark. See docs/gate.md.
name: benchmarks

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write # For the comment. GitHub gives a fork's pull request neither it nor secrets.

# A newer commit of a pull request replaces its run. Each push to main has a group of its own.
concurrency:
  group: benchmarks-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

env:
  # Nightbench's git address, and the full id of the commit to install. Write them here if you like.
  NIGHTBENCH_REPOSITORY: ${{ vars.NIGHTBENCH_REPOSITORY }}
  NIGHTBENCH_COMMIT: ${{ vars.NIGHTBENCH_COMMIT }}

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        id: python
        with:
          python-version: "3.11"

      - name: Restore Nightbench
        id: cache
        uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/nightbench
          key: nightbench-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-${{ env.NIGHTBENCH_COMMIT }}

      - name: Install Nightbench in an environment of its own
        if: steps.cache.outputs.cache-hit != 'true'
        run: |
          git init --quiet "$RUNNER_TEMP/source"
          cd "$RUNNER_TEMP/source"
          git fetch --quiet --depth=1 \
            "${NIGHTBENCH_REPOSITORY:?set this variable}" "${NIGHTBENCH_COMMIT:?set this variable}"
          git checkout --quiet FETCH_HEAD
          python -m venv "$RUNNER_TEMP/nightbench"
          "$RUNNER_TEMP/nightbench/bin/pip" install --constraint constraints.txt ./packaging/core

      # Now, since a job that fails saves nothing at its end.
      - name: Keep Nightbench for later runs
        if: steps.cache.outputs.cache-hit != 'true'
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/nightbench
          key: ${{ steps.cache.outputs.cache-primary-key }}

      # Install what your benchmarks need here.

      - name: Compare with the base, and fail if anything got slower
        env:
          BEFORE: ${{ github.event.before }}
        run: |
          # A push may bring several commits. That of a new branch has only zeros before it.
          if [ "$GITHUB_EVENT_NAME" = push ] && [ -n "${BEFORE//0/}" ]; then
            set -- --base "$BEFORE"
          fi
          "$RUNNER_TEMP/nightbench/bin/nightbench" gate "$@"

      - name: Comment on the pull request
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          "$RUNNER_TEMP/nightbench/bin/python" -P -m nightbench.render.github \
            .nightbench/gate/summary.md

      - name: Keep the summary and the flame graphs
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: benchmark-gate
          path: .nightbench/gate
          include-hidden-files: true

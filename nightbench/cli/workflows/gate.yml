# Fails a change that makes the benchmarks slower. Written by `nightbench init --github`.
name: %name

on:
  pull_request:
    # The label nightbench-accept accepts a slowdown. Do not skip the job for other labels:
    # GitHub counts a skipped job as passed.
    types: [opened, synchronize, reopened, labeled, unlabeled]
  push:
    branches: [%branch] # Pull requests start from the caches that these runs save.

permissions:
  contents: read

concurrency:
  group: %name-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: %repository@%ref
        with:
          name: %name
          working-directory: %folder

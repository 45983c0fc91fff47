# Posts the gate's summary on the pull request. Written by `nightbench init --github`.
# This token can write, so never check out or run the pull request's code here.
name: %name-comment

on:
  workflow_run:
    workflows: [%name]
    types: [completed]

permissions:
  actions: read
  pull-requests: write

concurrency:
  group: %name-comment-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_sha }}

jobs:
  comment:
    if: github.event.workflow_run.event == 'pull_request' && github.event.workflow_run.conclusion != 'cancelled'
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - uses: %repository/deploy/comment@%ref
        with:
          name: %name

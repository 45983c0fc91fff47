name: Nightbench comment
description: Posts the gate's summary on its pull request. It runs on the workflow_run event.

inputs:
  name:
    description: The name that the gate's action was given.
    default: nightbench

# This job's token can write, so it checks nothing out, installs nothing and restores no cache.
runs:
  using: composite
  steps:
    - name: Download the summary
      continue-on-error: true # Without one, the comment says that there is no verdict.
      uses: actions/download-artifact@v8
      with:
        name: ${{ inputs.name }}
        path: ${{ runner.temp }}/nightbench-artifact/${{ inputs.name }}
        run-id: ${{ github.event.workflow_run.id }}
        github-token: ${{ github.token }}

    - name: Write the comment
      shell: bash
      env:
        GITHUB_TOKEN: ${{ github.token }}
        NAME: ${{ inputs.name }}
      run: |
        cd "$GITHUB_ACTION_PATH/../.."
        python3 -E -S -m nightbench.render.github "$RUNNER_TEMP/nightbench-artifact/$NAME"

name: Nightbench
description: Fails a change that makes your benchmarks slower, and says why.
branding:
  icon: moon
  color: blue

inputs:
  working-directory:
    description: The folder that holds nightbench.toml.
    default: .
  install:
    description: >-
      How the project is installed: "auto" reads its files, "false" uses what earlier steps
      installed, and anything else is a command to run in the project's new virtual environment.
    default: auto
  arguments:
    description: More arguments for `nightbench gate`, separated by spaces.
    default: ""
  shard:
    description: The part of the benchmarks to measure, as I/N.
    default: ""
  merge:
    description: Set it to "true" to give one verdict for the shards of earlier jobs.
    default: "false"
  name:
    description: The name of the artifact and of the cache. Each gate of a repository needs its own.
    default: nightbench

outputs:
  summary:
    description: The path of the summary, in Markdown.
    value: ${{ steps.paths.outputs.home }}/gate/summary.md

runs:
  using: composite
  steps:
    - name: Get a Python for Nightbench
      id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        update-environment: false

    - name: Choose folders and cache keys
      id: paths
      shell: bash
      env:
        NAME: ${{ inputs.name }}
        SHARD: ${{ inputs.shard }}
        TOOL_PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        # hashFiles() cannot read an action's own files.
        cd "$GITHUB_ACTION_PATH"
        source=$(
          echo "$TOOL_PYTHON $RUNNER_TEMP"
          find constraints.txt packaging/gate nightbench -type f ! -name '*.pyc' | sort |
            git hash-object --stdin-paths
        )
        system="$RUNNER_OS-$RUNNER_ARCH-${ImageOS:-}"
        artifact="$NAME${SHARD:+-shard-${SHARD%/*}}"
        {
          echo "tool=$RUNNER_TEMP/nightbench/tool"
          echo "tool-key=nightbench-tool-$system-$(git hash-object --stdin <<< "$source")"
          echo "home=${NIGHTBENCH_HOME:-$RUNNER_TEMP/nightbench/home-$NAME}"
          echo "builds-prefix=nightbench-builds-$system-$artifact--"
          echo "artifact=$artifact"
        } >> "$GITHUB_OUTPUT"

    - name: Restore Nightbench
      id: tool
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.paths.outputs.tool }}
        key: ${{ steps.paths.outputs.tool-key }}

    - name: Install Nightbench
      if: steps.tool.outputs.cache-hit != 'true'
      shell: bash
      env:
        TOOL_DIR: ${{ steps.paths.outputs.tool }}
        TOOL_PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        cd "$GITHUB_ACTION_PATH"
        "$TOOL_PYTHON" -m venv --clear --without-pip "$TOOL_DIR"
        "$TOOL_PYTHON" -m pip --python "$TOOL_DIR/bin/python" install --quiet \
          --constraint constraints.txt ./packaging/gate

    # It is saved before any of the project's code runs.
    - name: Save Nightbench
      if: steps.tool.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.paths.outputs.tool }}
        key: ${{ steps.paths.outputs.tool-key }}

    - name: Restore environments and builds
      id: restored
      if: inputs.merge != 'true'
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.paths.outputs.home }}/cache
        key: ${{ steps.paths.outputs.builds-prefix }}
        restore-keys: ${{ steps.paths.outputs.builds-prefix }}

    - name: Install the project
      id: project
      if: inputs.merge != 'true'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INSTALL: ${{ inputs.install }}
        TOOL_DIR: ${{ steps.paths.outputs.tool }}
      run: |
        "$TOOL_DIR/bin/python" "$GITHUB_ACTION_PATH/deploy/install_project.py" "$INSTALL"

    - name: Download the shards
      if: inputs.merge == 'true'
      uses: actions/download-artifact@v8
      with:
        pattern: ${{ inputs.name }}-shard-*
        path: ${{ steps.paths.outputs.home }}/shards

    - name: Run the gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ARGUMENTS: ${{ inputs.arguments }}
        BEFORE_SHA: ${{ github.event.before }}
        MERGE: ${{ inputs.merge }}
        NIGHTBENCH_ARTIFACT_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
        NIGHTBENCH_HOME: ${{ steps.paths.outputs.home }}
        NIGHTBENCH_PYTHON: ${{ steps.project.outputs.python }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        SHARD: ${{ inputs.shard }}
        TOOL_DIR: ${{ steps.paths.outputs.tool }}
      run: |
        mkdir -p "$NIGHTBENCH_HOME/gate"
        echo "$PULL_REQUEST" > "$NIGHTBENCH_HOME/gate/pull-request"
        read -r -d '' -a arguments <<< "$ARGUMENTS" || true
        if [ "$MERGE" = true ]; then
          arguments+=(--merge)
          while IFS= read -r file; do arguments+=("$file"); done < <(
            find "$NIGHTBENCH_HOME/shards" -name 'shard-*.json'
          )
        # A push may bring several commits. That of a new branch has only zeros before it.
        elif [ "$GITHUB_EVENT_NAME" = push ] && [ -n "${BEFORE_SHA//0/}" ]; then
          arguments=(--base "$BEFORE_SHA" "${arguments[@]}")
        fi
        PATH="${NIGHTBENCH_PYTHON:+${NIGHTBENCH_PYTHON%/*}:}$PATH" \
          "$TOOL_DIR/bin/nightbench" gate ${SHARD:+--shard "$SHARD"} "${arguments[@]}"

    - name: Upload the summary and the flame graph
      if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.paths.outputs.artifact }}
        path: ${{ steps.paths.outputs.home }}/gate
        include-hidden-files: true
        overwrite: true

    - name: List environments and builds
      id: builds
      if: ${{ !cancelled() && steps.project.outcome == 'success' }}
      shell: bash
      env:
        CACHE_DIR: ${{ steps.paths.outputs.home }}/cache
        PREFIX: ${{ steps.paths.outputs.builds-prefix }}
      run: |
        # The entries are named after their content, so an unchanged cache is not uploaded again.
        [ -d "$CACHE_DIR" ] || exit 0
        names=$(find "$CACHE_DIR" -maxdepth 3 | sort | git hash-object --stdin)
        echo "key=$PREFIX$names" >> "$GITHUB_OUTPUT"

    - name: Save environments and builds
      if: ${{ !cancelled() && steps.builds.outputs.key && steps.builds.outputs.key != steps.restored.outputs.cache-matched-key }}
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.paths.outputs.home }}/cache
        key: ${{ steps.builds.outputs.key }}

name: buildmatrix gate
description: Builds the base and the head of a pull request, and fails if size, build time, runtime or GPU cover regress.
inputs:
  recipe:
    description: The recipe's path.
    default: buildmatrix.toml
  base:
    description: The commit to compare with. Default is the pull request's base, or the commit before a push.
    default: ""
  backend:
    description: auto, docker or local. Only the local backend's toolchains are kept in the Actions cache.
    default: local
  accept:
    description: Regressions to accept, one on each line.
    default: ""
  head-suite:
    description: Run the pull request's own suite in place of the base's.
    default: "false"
  strict:
    description: Fail when the result is inconclusive.
    default: "false"
  comment:
    description: Keep one pull-request comment up to date.
    default: "true"
  name:
    description: Names the artifact and the comment. Give each gate in a workflow its own.
    default: buildmatrix
  token:
    description: Used for the comment alone.
    default: ${{ github.token }}
outputs:
  exit-code:
    description: The gate's exit code.
    value: ${{ steps.gate.outputs.exit-code }}
runs:
  using: composite
  steps:
    - name: Refuse to run a fork's code with this repository's secrets
      if: github.event_name == 'pull_request_target' || github.event_name == 'workflow_run'
      shell: bash
      run: |
        echo "::error::The gate runs the pull request's code. Trigger it with pull_request."
        exit 2
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install buildmatrix
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/buildmatrix-tool"
        "$RUNNER_TEMP/buildmatrix-tool/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    # Toolchains only: a build timed on another runner is no evidence here.
    - id: toolchains
      uses: actions/cache/restore@v4
      with:
        path: |
          ${{ runner.temp }}/buildmatrix-cache/*/tools
          ${{ runner.temp }}/buildmatrix-cache/*/locks
        key: buildmatrix-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles(inputs.recipe) }}
    - id: gate
      name: Run the gate
      shell: bash
      env:
        BUILDMATRIX_CACHE: ${{ runner.temp }}/buildmatrix-cache
        BUILDMATRIX: ${{ runner.temp }}/buildmatrix-tool/bin/buildmatrix
        OUT: ${{ runner.temp }}/buildmatrix-out/${{ inputs.name }}
        RECIPE: ${{ inputs.recipe }}
        BASE: ${{ inputs.base }}
        BEFORE: ${{ github.event.before }}
        PULL_REQUEST_BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
        BACKEND: ${{ inputs.backend }}
        ACCEPT: ${{ inputs.accept }}
        HEAD_SUITE: ${{ inputs.head-suite }}
        STRICT: ${{ inputs.strict }}
      run: bash "$GITHUB_ACTION_PATH/action/gate.sh"
    - if: steps.toolchains.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: |
          ${{ runner.temp }}/buildmatrix-cache/*/tools
          ${{ runner.temp }}/buildmatrix-cache/*/locks
        key: ${{ steps.toolchains.outputs.cache-primary-key }}
    - if: always() && steps.gate.outcome != 'skipped'
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.name }}
        path: ${{ runner.temp }}/buildmatrix-out/${{ inputs.name }}
        overwrite: true
    # A fork's token cannot write, so its report is the job summary.
    - name: Update the comment
      if: inputs.comment == 'true' && github.event.pull_request.head.repo.full_name == github.repository
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        PYTHON: ${{ steps.python.outputs.python-path }}
        NAME: ${{ inputs.name }}
        NUMBER: ${{ github.event.pull_request.number }}
      run: |
        "$PYTHON" -I "$GITHUB_ACTION_PATH/action/comment.py" "$RUNNER_TEMP/buildmatrix-out/$NAME/comment.md" "$NUMBER" "$NAME"
    - name: Pass or fail
      shell: bash
      env:
        CODE: ${{ steps.gate.outputs.exit-code }}
      run: exit "$CODE"

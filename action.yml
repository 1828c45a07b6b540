name: buildmatrix gate
description: Builds the base and the head of a pull request, and fails if size, build time, runtime or GPU cover regress.
inputs:
  recipe:
    description: The recipe's path.
    default: buildmatrix.toml
  recorded:
    description: A folder that `buildmatrix record` wrote in this job. It is compared with the default branch's, and nothing is built.
    default: ""
  base:
    description: The commit to compare with. Default is the pull request's base, the commit before a push, or the parent.
    default: ""
  backend:
    description: auto, docker or local.
    default: local
  cache-size:
    description: The limit of the store of compiles, which the default branch saves and every run restores.
    default: 2 GB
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
    description: Names the artifact, the comment and the cache. Give each gate in a workflow its own.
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
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install buildmatrix
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        with_python() { bash "$GITHUB_ACTION_PATH/action/with-python.sh" "$@"; }
        with_python "$PYTHON" -m venv "$RUNNER_TEMP/buildmatrix-tool"
        with_python "$RUNNER_TEMP/buildmatrix-tool/bin/pip" install --quiet --no-cache-dir "$GITHUB_ACTION_PATH"
    - id: plan
      name: Choose the cache
      shell: bash
      env:
        NAME: ${{ inputs.name }}
        RECIPE: ${{ inputs.recipe }}
        BASE: ${{ inputs.base }}
        BEFORE: ${{ github.event.before }}
        PULL_REQUEST_BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
        BACKEND: ${{ inputs.backend }}
        RECORDED: ${{ inputs.recorded }}
        DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
      run: bash "$GITHUB_ACTION_PATH/action/plan.sh"
    # Toolchains would fill the repository's quota. The locks install the same ones again.
    - id: restore
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.plan.outputs.paths }}
        key: ${{ steps.plan.outputs.key }}
        restore-keys: ${{ steps.plan.outputs.restore-keys }}
    - id: gate
      name: Run the gate
      shell: bash
      env:
        BUILDMATRIX_CACHE: ${{ runner.temp }}/buildmatrix-cache
        BUILDMATRIX_STORE_SIZE: ${{ inputs.cache-size }}
        PYTHON: ${{ steps.python.outputs.python-path }}
        OUT: ${{ runner.temp }}/buildmatrix-out/${{ inputs.name }}
        RECIPE: ${{ inputs.recipe }}
        BASE: ${{ inputs.base }}
        BEFORE: ${{ github.event.before }}
        PULL_REQUEST_BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
        BACKEND: ${{ inputs.backend }}
        ACCEPT: ${{ inputs.accept }}
        HEAD_SUITE: ${{ inputs.head-suite }}
        STRICT: ${{ inputs.strict }}
        RECORDED: ${{ inputs.recorded }}
        KEPT: ${{ steps.plan.outputs.paths }}
        RESTORED_KEY: ${{ steps.restore.outputs.cache-matched-key }}
      run: |
        [ -z "$RECORDED" ] && script=gate.sh || script=recorded.sh
        BUILDMATRIX="$GITHUB_ACTION_PATH/action/buildmatrix.sh" bash "$GITHUB_ACTION_PATH/action/$script"
    # The gate's step succeeds whatever the verdict, so a commit that is over budget is saved too.
    - name: Make room to save the cache
      if: steps.plan.outputs.save == 'true' && inputs.recorded == ''
      shell: bash
      env:
        BUILDMATRIX_CACHE: ${{ runner.temp }}/buildmatrix-cache
      run: bash "$GITHUB_ACTION_PATH/action/make-room.sh"
    - if: steps.plan.outputs.save == 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.plan.outputs.paths }}
        key: ${{ steps.plan.outputs.key }}
    - if: always() && steps.gate.outcome != 'skipped'
      uses: actions/upload-artifact@v6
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
        bash "$GITHUB_ACTION_PATH/action/with-python.sh" "$PYTHON" -I "$GITHUB_ACTION_PATH/action/comment.py" \
          "$RUNNER_TEMP/buildmatrix-out/$NAME/comment.md" "$NUMBER" "$NAME"
    - name: Pass or fail
      shell: bash
      env:
        CODE: ${{ steps.gate.outputs.exit-code }}
      run: exit "$CODE"

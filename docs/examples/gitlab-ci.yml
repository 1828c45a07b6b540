# The store travels as an artifact of the default branch, and not in `cache:`, which a merge request could write.
# Protect the default branch, and also the tag of the same name: GitLab serves artifacts by that name alone.
.buildmatrix:
  image: python:3.12-bookworm
  variables:
    # Replace OWNER and COMMIT with this repository's owner and a commit of it.
    TOOL: git+https://github.com/OWNER/buildmatrix@COMMIT
    # The same path in every job, which the checkout's is not.
    BUILDMATRIX_CACHE: /tmp/buildmatrix-cache
    # Keep it under the instance's limit for an artifact.
    BUILDMATRIX_STORE_SIZE: 800 MB
    PIP_NO_CACHE_DIR: "1"
    GIT_SUBMODULE_STRATEGY: recursive
  before_script:
    - python3 -m venv /tmp/tool && /tmp/tool/bin/pip install --quiet "$TOOL"
    - export PATH="$PATH:/tmp/tool/bin"
    - |
      project="$CI_API_V4_URL/projects/${CI_MERGE_REQUEST_PROJECT_ID:-$CI_PROJECT_ID}"
      # As a parameter, the token does not follow a redirect to the artifact's storage.
      token="job_token=$CI_JOB_TOKEN"
      [ -z "${STORE_READ_TOKEN:-}" ] || token="private_token=$STORE_READ_TOKEN"
      mkdir -p "$BUILDMATRIX_CACHE"
      if curl --fail --silent --show-error --location --get --output "$BUILDMATRIX_CACHE/store.tar.gz" \
        --data job=buildmatrix-store --data-urlencode "$token" \
        "$project/jobs/artifacts/$CI_DEFAULT_BRANCH/raw/buildmatrix-store.tar.gz"; then
        tar -xzf "$BUILDMATRIX_CACHE/store.tar.gz" -C "$BUILDMATRIX_CACHE" || rm -rf "$BUILDMATRIX_CACHE/buildmatrix-1"
      else
        echo "No store could be fetched from $CI_DEFAULT_BRANCH, so this job starts with an empty one."
      fi
      rm -f "$BUILDMATRIX_CACHE/store.tar.gz"

buildmatrix-gate:
  extends: .buildmatrix
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  interruptible: true
  script:
    - |
      # The first is set only where the checkout is the merged result.
      base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
      buildmatrix gate --base "$base" --backend local --out gate
  artifacts:
    when: always
    expose_as: build gate
    paths: [gate/]

buildmatrix-store:
  extends: .buildmatrix
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  interruptible: false
  script:
    - |
      # 1 and 3 are verdicts. They must not fail the pipeline, or its artifact would not be served.
      buildmatrix gate --base HEAD --backend local --out "$BUILDMATRIX_CACHE/gate" || [[ $? == [13] ]]
      mkdir -p "$BUILDMATRIX_CACHE/buildmatrix-1/compiles" "$BUILDMATRIX_CACHE/buildmatrix-1/locks"
      # tar keeps the times by which the store knows what was used least recently.
      tar -czf buildmatrix-store.tar.gz -C "$BUILDMATRIX_CACHE" buildmatrix-1/compiles buildmatrix-1/locks
  artifacts:
    paths: [buildmatrix-store.tar.gz]
    expire_in: 1 day

"""The Action's shell steps, with stand-ins for the programs that they start."""

import os
import re
import subprocess
import sys
import textwrap

import pytest
from projects import ROOT, Project

ACTION = (ROOT / "action.yml").read_text()
ZEROS, UNKNOWN = "0" * 40, "1" * 40


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{textwrap.dedent(script)}\n")
    path.chmod(0o755)
    return str(path)


def step(name, cwd, **env):
    """Run a step of action.yml as a runner does, and return what it printed."""
    script = re.search(rf"name: {name}\n.*?run: \|?(.*?)\n    [-#]", ACTION, re.DOTALL)[1]
    env = {"PATH": os.environ["PATH"], "GITHUB_ACTION_PATH": ROOT} | env
    return subprocess.check_output(["bash", "-eo", "pipefail", "-c", script], cwd=cwd, env=env, text=True)


@pytest.fixture
def commits(project):
    return [project.commit(str(number)) for number in range(4)]


@pytest.fixture
def plan(project, commits, tmp_path):
    def run(**changes):
        output = tmp_path / "output"
        output.write_text("")
        env = {"NAME": "gate", "BACKEND": "local", "RECIPE": "buildmatrix.toml", "DEFAULT_BRANCH": "main"}
        env |= {"RUNNER_OS": "Linux", "RUNNER_ARCH": "X64", "GITHUB_RUN_ID": "9", "GITHUB_RUN_ATTEMPT": "1"}
        env |= {"GITHUB_EVENT_NAME": "push", "GITHUB_REF": "refs/heads/main", "GITHUB_SHA": commits[-1]}
        step("Choose the cache", project.path, GITHUB_OUTPUT=output, **env | changes)
        save, key, _, *prefixes = output.read_text().partition("\nEND")[0].splitlines()
        return save == "save=true", key.removeprefix("key="), prefixes

    return run


@pytest.mark.parametrize(
    ("event", "ref", "saves"),
    [
        ("push", "refs/heads/main", True),
        ("schedule", "refs/heads/main", True),
        ("workflow_dispatch", "refs/heads/main", True),
        ("push", "refs/heads/topic", False),
        ("push", "refs/tags/main", False),
        ("workflow_dispatch", "refs/heads/topic", False),
        ("pull_request", "refs/pull/7/merge", False),
        ("pull_request", "refs/heads/main", False),
        ("issue_comment", "refs/heads/main", False),
        ("merge_group", "refs/heads/gh-readonly-queue/main/pr-7", False),
    ],
)
def test_only_the_default_branch_saves(plan, event, ref, saves):
    assert plan(GITHUB_EVENT_NAME=event, GITHUB_REF=ref)[0] is saves


def test_a_run_that_checked_out_other_code_does_not_save(plan, project):
    project.commit("A pull request's")
    assert plan(GITHUB_EVENT_NAME="workflow_dispatch")[0] is False


def test_a_pull_request_prefers_what_its_base_saved(plan, project, commits):
    _, saved, _ = plan()
    project.git("switch", "--quiet", "--create", "topic", commits[0])
    project.commit("Topic")
    project.git("switch", "--quiet", "--detach", "main")
    project.git("merge", "--quiet", "--no-ff", "--no-edit", "topic")
    merge = project.git("rev-parse", "HEAD")
    _, _, prefixes = plan(GITHUB_EVENT_NAME="pull_request", GITHUB_SHA=merge, PULL_REQUEST_BASE=commits[0])
    assert [saved.startswith(prefix) for prefix in prefixes] == [False, True, True]
    assert commits[-1] in prefixes[1]


def test_keys_are_fresh_and_each_gate_has_its_own(plan, project):
    _, key, prefixes = plan()
    assert plan(GITHUB_RUN_ATTEMPT="2")[1] != key
    for other in ({"BACKEND": "docker"}, {"NAME": "gate-2"}, {"NAME": "a,b\nsave=true\n$(touch injected)"}):
        _, other_key, _ = plan(**other)
        assert re.fullmatch(r"[\w-]+", other_key)
        assert not other_key.startswith(tuple(prefixes))
    assert not (project.path / "injected").exists()


def test_the_same_folders_are_restored_and_saved(plan, tmp_path):
    plan()
    assert re.findall(r"actions/cache/.*?path: (.*?)\n", ACTION, re.DOTALL) == ["${{ steps.plan.outputs.paths }}"] * 2
    assert re.findall(r"\*/(\w+)", (tmp_path / "output").read_text()) == ["compiles", "locks"]
    assert "- if: steps.plan.outputs.save == 'true'\n      uses: actions/cache/save" in ACTION


@pytest.fixture
def gate(tmp_path):
    """Runs gate.sh on a buildmatrix that prints its base and fails."""

    def run(checkout, **env):
        tool = program(tmp_path / "tool", 'echo "$2 pip=${PIP_NO_CACHE_DIR:-}"; exit 1')
        env |= {name: tmp_path / name for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")}
        env |= {"PATH": os.environ["PATH"], "BUILDMATRIX": tool, "OUT": tmp_path / "out", "RECIPE": "buildmatrix.toml"}
        env |= {"BACKEND": "local", "ACCEPT": "", "HEAD_SUITE": "false", "STRICT": "false"}
        return subprocess.check_output(["bash", ROOT / "action/gate.sh"], cwd=checkout.path, env=env, text=True)

    return run


@pytest.mark.parametrize("before", ["", ZEROS, UNKNOWN])
def test_without_a_commit_before_the_base_is_the_parent(gate, project, commits, before):
    said = gate(project, BEFORE=before)
    assert f"--base={commits[-2]} " in said
    assert ("could not be fetched" in said) is (before == UNKNOWN)


def test_a_first_commit_is_compared_with_itself(gate, project):
    project.commit()
    assert "--base=HEAD " in gate(project, BEFORE=ZEROS)


def test_a_shallow_clone_fetches_the_commit_before_if_it_can(gate, project, commits, tmp_path):
    project.git("clone", "--quiet", "--depth=1", project.path.as_uri(), tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    assert f"--base={commits[0]} " in gate(clone, BEFORE=commits[0])
    clone.git("remote", "remove", "origin")
    assert "--base=HEAD " in gate(clone, BEFORE=commits[1])


@pytest.mark.parametrize("variable", ["BASE", "PULL_REQUEST_BASE"])
def test_a_base_that_was_asked_for_has_no_stand_in(gate, project, commits, variable):
    assert f"--base={UNKNOWN} " in gate(project, BEFORE=commits[0], **{variable: UNKNOWN})


@pytest.mark.parametrize(("runner", "no_cache"), [("github-hosted", "1"), ("self-hosted", "")])
def test_pip_keeps_a_cache_only_where_it_lasts(gate, project, commits, runner, no_cache):
    assert gate(project, RUNNER_ENVIRONMENT=runner).endswith(f" pip={no_cache}\n")


@pytest.mark.parametrize(("free_kb", "left"), [(1, []), (10**6, ["builds", "downloads", "tools"])])
def test_toolchains_make_way_for_the_archive_only_on_a_full_disk(tmp_path, free_kb, left):
    root = tmp_path / "cache/buildmatrix-1"
    for name in ("builds", "compiles", "downloads", "locks", "tools"):
        (root / name).mkdir(parents=True)
        (root / name / "file").write_bytes(os.urandom(20_000))
    program(tmp_path / "bin/df", f"echo heading; echo disk 0 0 {free_kb}")
    path = f"{tmp_path}/bin:{os.environ['PATH']}"
    step("Make room to save the cache", tmp_path, BUILDMATRIX_CACHE=root.parent, PATH=path)
    assert {folder.name for folder in root.iterdir()} == {"compiles", "locks", *left}


@pytest.mark.parametrize("own", [{}, {"LD_LIBRARY_PATH": "/own/lib:/other"}])
def test_python_finds_its_library_and_builds_do_not(project, commits, tmp_path, own):
    # Like setup-python's outside a hosted runner, this Python starts only if it is told where its library is.
    python = program(
        tmp_path / "python/bin/python",
        f"""
        [ "${{LD_LIBRARY_PATH%%:*}}" = "{tmp_path}/python/lib" ] || exit 127
        case $1:$2 in
            -m:venv) mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && cp "$0" "$3/bin/pip" ;;
            install:*) echo installed ;;
            -I:*/comment.py) echo commented ;;
            -I:*) PYTHONPATH="{tmp_path}/site" exec "{sys.executable}" -S "${{@:2}}" ;;
        esac
        """,
    )
    (tmp_path / "site").mkdir()
    (tmp_path / "site/buildmatrix.py").write_text("import os, sys; print(sys.argv[1], os.getenv('LD_LIBRARY_PATH'))")
    env = {name: tmp_path / name for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT", "GITHUB_ENV", "OUT")}
    env |= {"PYTHON": python, "RUNNER_TEMP": tmp_path, "RECIPE": "buildmatrix.toml", "BACKEND": "local"} | own
    env |= {"ACCEPT": "", "HEAD_SUITE": "false", "STRICT": "false"}
    assert step("Install buildmatrix", project.path, **env) == "installed\n"
    assert step("Run the gate", project.path, **env) == f"gate {own.get('LD_LIBRARY_PATH')}\n"
    assert step("Update the comment", project.path, **env) == "commented\n"
    assert "update-environment: false" in ACTION
    assert not env["GITHUB_ENV"].exists()

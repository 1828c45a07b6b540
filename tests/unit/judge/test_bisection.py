from hypothesis import given
from hypothesis import strategies as st

from buildmatrix.judge.search.searches import Signal, find_suspects, smallest_set

SIGNALS = frozenset({Signal("v", "runtime", "t")})


def search(count, guilty, broken):
    tried = []

    def split(before, middle, after, signals):
        tried.append(middle)
        halves = ((before, middle), (middle, after))
        moved = [signals if any(a < commit <= b for commit in guilty) else frozenset() for a, b in halves]
        return None if middle in broken else moved

    return sorted((s.before, s.after) for s in find_suspects(count, SIGNALS, split)), tried


@given(st.sets(st.integers(1, 64), min_size=1, max_size=3), st.sets(st.integers(1, 63), max_size=10))
def test_every_culprit_is_found_in_the_tightest_range_that_builds(guilty, broken):
    usable = [index for index in range(65) if index not in broken]
    ranges = {(max(i for i in usable if i < commit), min(i for i in usable if i >= commit)) for commit in guilty}
    found, tried = search(65, guilty, broken)
    assert found == sorted(ranges)
    assert len(tried) == len(set(tried))


def test_a_run_of_broken_commits_is_jumped_over():
    found, tried = search(65, {10, 50}, set(range(28, 38)))
    assert found == [(9, 10), (49, 50)]
    assert len(tried) + 2 <= 20


def test_a_change_that_neither_half_shows_is_gradual():
    (suspect,) = find_suspects(9, SIGNALS, lambda *_: (frozenset(), frozenset()))
    assert (suspect.before, suspect.after, suspect.is_gradual) == (0, 8, True)


@given(st.sets(st.integers(0, 7), min_size=1, max_size=3))
def test_the_smallest_set_is_exactly_the_guilty_items(guilty):
    assert set(smallest_set(range(8), lambda items: guilty <= set(items))) == guilty

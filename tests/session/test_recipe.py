"""What is sent for a statement, as a table."""

import itertools

import pytest

from pqpool._session.session import Check, Link, Naming, Scope, Setting, Shape, Step, Undo, recipe_for

MODES = {"shape": Shape, "naming": Naming, "check": Check, "scope": Scope, "link": Link, "setting": Setting}
FLAGS = """is_query has_tables can_be_hidden gives_rows may_have_floats is_fetch may_be_retyped asks asks_isolation
    asks_planner discards_plans parses_recheck rechecks begins_with_options shares_names"""
USUAL = "ONCE CACHED CHECK_ALL AUTOCOMMIT LAST NO_SETTINGS is_query has_tables gives_rows"


def recipe(words):
    """For a cached lookup in autocommit, but for these modes and flags. A minus turns a flag off."""
    situation = dict.fromkeys(FLAGS.split(), False)
    for word in f"{USUAL} {words}".split():
        modes = {field: kind[word] for field, kind in MODES.items() if word in kind.__members__}
        situation |= modes or {word.lstrip("-"): word[0] != "-"}
    made = recipe_for(situation)
    steps = [step.name.removeprefix("STEP_").lower() for step in Step if made["steps"] >> step & 1]
    return [step for step in steps if step not in ("enter", "wrap", "leading", "seal")], Undo(made["undo"]).name


@pytest.mark.parametrize(
    ("situation", "steps", "undo"),
    [
        ("", "label lock guard run", "UNDO_ALL"),
        ("NEWLY_NAMED", "label lock guard parse run", "UNDO_ALL"),
        ("-has_tables", "guard run", "UNDO_ALL"),
        ("NO_CHECK", "run", "UNDO_ALL"),
        ("UNNAMED NO_CHECK", "parse run", "UNDO_ALL"),
        ("UNNAMED NO_CHECK asks may_have_floats", "ask parse run floats_last", "UNDO_ALL"),
        ("FOR_SESSION OPENING", "settings label lock guard run", "UNDO_ALL"),
        ("FOR_TRANSACTION asks_isolation", "local_settings ask_isolation label lock guard run", "UNDO_ALL"),
        ("discards_plans OPENING", "discard_plans label lock guard run", "UNDO_ALL"),
        ("discards_plans OPENING begins_with_options NO_CHECK", "discard_plans commit_that run", "UNDO_ALL"),
        ("discards_plans UNNAMED NO_CHECK -is_query", "discard_plans commit_that parse run", "UNDO_ALL"),
        ("parses_recheck rechecks", "label lock guard parse_recheck run recheck label_again", "UNDO_ALL"),
        ("parses_recheck TWINNED", "label lock guard parse_recheck run share_sync", "UNDO_ALL"),
        ("parses_recheck rechecks LATER NO_CHECK", "run recheck label_again", "CANNOT_UNDO"),
        ("TWINNED", "label lock guard run share_sync", "UNDO_ALL"),
        ("LATER", "savepoint label lock guard check_result release run", "UNDO_TO_SAVEPOINT"),
        ("LATER -gives_rows", "savepoint label lock guard release run", "UNDO_TO_SAVEPOINT"),
        ("LATER can_be_hidden", "savepoint label lock_afresh guard check_result release run", "UNDO_TO_SAVEPOINT"),
        ("LATER CHECK_RESULT", "savepoint check_result release run", "UNDO_TO_SAVEPOINT"),
        ("LATER CHECK_RESULT -gives_rows", "run", "CANNOT_UNDO"),
        ("LATER NO_CHECK", "run", "CANNOT_UNDO"),
        ("LATER NEWLY_NAMED CHECK_RESULT", "parse run", "CANNOT_UNDO"),
        (
            "LATER NEWLY_NAMED CHECK_RESULT shares_names",
            "savepoint parse check_result release run",
            "UNDO_TO_SAVEPOINT",
        ),
        ("LATER UNNAMED NO_CHECK may_have_floats", "parse run floats_last label_again", "CANNOT_UNDO"),
        ("LATER UNNAMED NO_CHECK may_be_retyped", "savepoint parse release run", "UNDO_TO_SAVEPOINT"),
        ("LATER UNNAMED NO_CHECK DESCRIBE", "savepoint parse run release_last", "UNDO_TO_SAVEPOINT"),
        ("SHARED_SYNC", "begin label lock guard run commit share_sync", "UNDO_OWN_TRANSACTION"),
        ("OWN_SYNC", "begin label lock guard run commit", "UNDO_OWN_TRANSACTION"),
        ("OWN_SYNC UNNAMED NO_CHECK", "parse run", "CANNOT_UNDO"),
        ("CHAINED CONTROL UNNAMED NO_CHECK -is_query", "parse run share_sync", "CANNOT_UNDO"),
        ("STREAM UNNAMED NO_CHECK may_have_floats", "floats_first parse run", "UNDO_ALL"),
        ("LATER UNNAMED NO_CHECK is_fetch", "parse run ask_if_written label_again", "CANNOT_UNDO"),
    ],
)
def test_the_recipe(situation, steps, undo):
    assert recipe(situation) == (steps.split(), undo)


def test_whatever_a_guard_refuses_can_be_undone():
    scopes = [scope for scope in Scope.__members__ if scope != "CONTROL"]  # such a statement has no guard
    for words in itertools.product(scopes, Link.__members__, Naming.__members__, ["CHECK_TABLES", "CHECK_ALL"]):
        steps, undo = recipe(" ".join(words))
        assert (steps.index("lock") < steps.index("guard") < steps.index("run"), undo != "CANNOT_UNDO") == (True, True)

"""A failure report names its case in words that a reader can follow, and select with `-k`."""

import re

from support.cases import cases

LONGEST_ID = 80


def is_readable(case_id, names):
    """False for an id that is long, has escapes, or that pytest made up, as it does `settings0`."""
    made_up = rf"(?:^|-)(?:{'|'.join(names)})\d+(?:-|$)"
    return 0 < len(case_id) <= LONGEST_ID and not re.search(rf"{made_up}|<lambda>|\\", case_id)


def test_every_collected_case_has_a_readable_id(request):
    unreadable = [
        item.nodeid
        for item in request.session.items
        if hasattr(item, "callspec") and not is_readable(item.callspec.id, item.callspec.params)
    ]
    assert unreadable == [], "name these with `support.cases.cases`"


@cases(
    ("case_id", "readable"),
    {
        "words": ("ppo-wrong shape", True),
        "named number": ("settings=0", True),
        "numbered": ("ppo-settings0", False),
        "anonymous function": ("<lambda>-ppo", False),
        "several lines": (r"algo:\n  lr: 1", False),
        "long": ("x" * 81, False),
        "empty": ("", False),
    },
)
def test_which_ids_count_as_readable(case_id, readable):
    assert is_readable(case_id, ["name", "settings"]) == readable

import re
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_every_promise_to_a_privacy_officer_names_a_test_that_exists():
    page = (TESTS.parent / "docs/officer.md").read_text("utf-8")
    table = page.partition("| Promise | Test |\n|---|---|\n")[2].partition("\n\n")[0]
    assert len(table.splitlines()) > 20
    for promise in table.splitlines():
        named = re.findall(r"`([\w/]+\.py)::(\w+)`", promise)
        assert named, promise
        for file, test in named:
            assert f"def {test}(" in (TESTS / ("" if "/" in file else "sites") / file).read_text("utf-8")

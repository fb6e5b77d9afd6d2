"""The start of the study in docs/checker-study.md."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("checker_study")


def test_every_planted_rule_is_caught_and_named(study):
    numbers = [*range(28), 1190]  # the last is far steeper a short way off
    rows = study.tally(map(study.planted_case, numbers), ["funcgrad"])
    assert rows["all"] == {"cases": 29, ("funcgrad", "located"): 29}


def test_right_derivatives_raise_no_alarm_and_are_decided(study):
    counts = study.tally(map(study.right_case, range(300)), ["funcgrad"])["all"]
    assert counts["funcgrad", "right"] + counts["funcgrad", "undecided"] == 300
    assert counts["funcgrad", "undecided"] < 3

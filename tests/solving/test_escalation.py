"""The policy of the automatic choice, with nothing solved."""

import math

import pytest

from itersolve.solving import escalation
from itersolve.solving.escalation import Account, Pace, Price, Standing, pays

PRICE, NEW = Price(set_up=8.0, refresh=3.0, running=4.0, patience=100), Account()
DEAR = Price(set_up=1000.0, refresh=1000.0, running=1.0, patience=30)


def standing(spent, ahead, **changes):
    return Standing(spent, ahead, 1000, 10_000, is_overdue=False)._replace(**changes)


@pytest.mark.parametrize(
    ("spent", "ahead", "expected"),
    [(2.9, math.inf, False), (3.0, 12.1, True), (3.0, 11.9, False), (23.9, 1.0, False), (24.0, 0.0, True)],
)
def test_the_forecast_decides_between_a_quarter_of_the_price_and_twice_it(spent, ahead, expected):
    assert pays(PRICE, standing(spent, ahead), NEW) == expected


def test_iterations_are_kept_for_a_rung_that_is_on_course():
    assert pays(PRICE, standing(5, 50, iterations_allowed=1100), NEW)
    assert not pays(PRICE, standing(5, 50, iterations_allowed=1099), NEW)
    assert pays(PRICE, standing(5, 50, iterations_allowed=999), NEW)  # it would not finish anyway
    assert not pays(PRICE, standing(5, 50, iterations_allowed=99), NEW)  # nor would the next


def test_a_rung_that_cannot_finish_is_left_early_only_for_a_modest_price():
    hopeless, modest = standing(1e-3, math.inf, iterations_ahead=math.inf, is_overdue=True), Price(0.5, 0.5, 0.1, 30)
    assert pays(modest, hopeless, NEW)
    assert not pays(modest, hopeless._replace(is_overdue=False), NEW)
    assert not pays(PRICE, hopeless, NEW)
    assert pays(PRICE, hopeless._replace(spent=1.3), NEW)


def test_after_a_failure_anything_within_the_limit_is_tried_unless_x_has_passed():
    failed = standing(0.01, math.inf, has_failed=True)
    assert pays(PRICE, failed, NEW)
    assert not pays(DEAR, failed, NEW)
    assert not pays(PRICE, failed._replace(has_passed=True), NEW)


def test_earlier_solves_count_only_by_what_the_rung_would_have_saved():
    assert not escalation.is_paid_for(PRICE, Account(work=3.9 * 1000, solves=1000))
    assert not escalation.is_paid_for(PRICE, Account(work=6 * 4, solves=4))
    assert escalation.is_paid_for(PRICE, Account(work=6 * 5, solves=5))
    assert not escalation.is_paid_for(PRICE, Account(work=6 * 1000, solves=1000, updates=1000))
    assert pays(PRICE, standing(1.0, 13), Account(work=6, solves=1))


def test_a_rung_survives_an_update_if_it_beats_the_first_with_its_refresh():
    assert escalation.survives_an_update(PRICE, 7.1, refreshes=0)
    assert not escalation.survives_an_update(PRICE, 6.9, refreshes=0)
    assert escalation.survives_an_update(DEAR, math.inf, escalation.MOST_REFRESHES - 1)
    assert not escalation.survives_an_update(DEAR, math.inf, escalation.MOST_REFRESHES)


def test_looks_are_few_and_none_comes_before_it_could_pay():
    assert escalation.next_look(0, 250.5, 500) == 251
    assert escalation.next_look(0, -3, 500) == escalation.FEWEST_STEPS
    assert escalation.next_look(0, math.inf, 500) == 500
    assert escalation.next_look(1000, 10, 500) == 1400
    assert escalation.next_look(1000, math.inf, 500) > 10**15


def forecast(*marks, first=1e8):
    pace = Pace()
    for steps, distance in marks:
        pace.note(steps, distance, first)
    return pace.iterations_ahead()


def test_the_forecast_goes_by_the_latter_half():
    assert forecast((100, 1e6)) == pytest.approx(300)
    assert forecast((50, 1e5), (70, 1e6), (100, 1e4)) == pytest.approx(200)
    assert forecast((50, 1e5), (100, 1e7)) == forecast((100, math.nan)) == math.inf
    assert forecast((100, 0.5)) == 0

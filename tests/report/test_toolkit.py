import math
import random

from fedcxr_server.report.axes import Axis
from fedcxr_server.report.blocks import Section, Text
from fedcxr_server.report.charts import Series
from fedcxr_server.report.page import render_page
from fedcxr_server.report.wording import figure, listed


def test_an_axis_holds_its_values_and_tells_its_ticks_apart():
    draw = random.Random(0)
    for _ in range(2000):
        centre, spread = (draw.choice([0, 1, -1]) * 10 ** draw.uniform(-12, 9) for _ in range(2))
        values = [draw.gauss(centre, spread) for _ in range(draw.randrange(4))]
        scale = Axis(whole=draw.random() < 0.3).fit([*values, None, math.nan, math.inf])
        slack = 1e-6 * (scale.high - scale.low)
        assert all(scale.low - slack <= value <= scale.high + slack for value in values)
        assert 2 <= len(set(scale.ticks.values())) == len(scale.ticks) <= 7
        assert (scale.at(scale.low), scale.at(scale.high)) == (0, 100)


def test_an_axis_keeps_a_given_end_when_every_value_is_there():
    assert Axis(high=1).fit([1, 1]).high == 1 and Axis(low=0).fit([0]).low == 0


def test_a_log_axis_spaces_doublings_evenly():
    scale = Axis(ticks=(50, 100, 200), log=True).fit([])
    assert [scale.at(tick) for tick in scale.ticks] == [0, 50, 100]


def test_an_unknown_value_breaks_a_line():
    scale = Axis(low=0, high=4).fit([])
    series = Series("loss", [0, 1, 2, 3, 4], [0, 1, None, math.nan, 4])
    assert series.stretches(scale, scale) == [[(0, 100), (25, 75)], [(100, 0)]]


def test_figures_and_lists_read_well():
    assert [figure(value, "+.2f") for value in (-0.001, -0.25, 0.25)] == ["0.00", "−0.25", "+0.25"]
    assert figure(None) == figure(math.nan) == "not estimated"
    lists = [listed(names, 3) for names in ("a", "ab", "abc", "abcd")]
    assert lists == ["a", "a and b", "a, b and c", "a, b and 2 more"]


def test_a_name_cannot_reverse_the_figures_after_it():
    assert "\u202e" not in render_page("run", [Section("Summary", [Text("north\u202e 0.91")])])

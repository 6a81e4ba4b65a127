import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastpr import plot

pytestmark = pytest.mark.usefixtures("figures")


def searched(steps, size, score, criterion="fisher", optimal=False):
    history = np.array(steps, [("size", int), ("score", float)])
    return SimpleNamespace(
        features=np.arange(size), score=score, optimal=optimal, criterion=criterion, history=history
    )


def paired(table, classes=None, criterion="chernoff"):
    classes = np.arange(len(table)) if classes is None else classes
    return SimpleNamespace(classes=classes, table=np.array(table, float), criterion=criterion)


def points(ax):
    return [line.get_xydata().tolist() for line in ax.lines]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(("criterion", "best"), [("fisher", 3), ("entropy", 2)])
def test_each_size_shows_its_best_score(criterion, best):
    result = searched([(1, 1), (2, 2), (3, 4), (2, 3)], 2, best, criterion)
    for given in result, SimpleNamespace(selection_=result):
        assert points(plot.selection(given)) == [[[1, 1], [2, best], [3, 4]], [[2, best]]]


def test_one_size_is_drawn_by_step():
    ax = plot.selection(searched([(5, 1), (5, 3), (5, 2)], 5, 3))
    assert points(ax) == [[[1, 1], [2, 3], [3, 2]], [[2, 3]]]
    assert (ax.get_xlabel(), legend(ax)) == ("step", ["chosen subset of 5"])
    assert points(plot.selection(searched([], 5, 3))) == [[[1, 3]], [[1, 3]]]


def test_a_list_makes_one_curve():
    ax = plot.selection([searched([(d, 0), (d, d)], d, d, optimal=True) for d in (2, 1)])
    assert points(ax) == [[[1, 1], [2, 2]], [[2, 2], [1, 1]]]
    assert legend(ax) == ["chosen subsets, proved optimal"]


def test_infinite_scores_are_on_the_edge():
    ax = plot.selection(searched([(1, 5), (2, 6), (9, np.inf)], 9, np.inf))
    ax.figure.canvas.draw()
    for line in ax.lines[1], ax.lines[-1]:
        [(x, y)] = line.get_transform().transform(line.get_xydata())
        assert y == pytest.approx(ax.bbox.y1)
        assert ax.bbox.x0 < x < ax.bbox.x1


def test_pairs_are_written_in_their_cells():
    ax = plot.class_pairs(paired([[0, 1.234, np.inf], [0.0123, 0, 999.7], [2e6, 0, 0]]))
    cells = {text.get_position()[::-1]: text.get_text() for text in ax.texts}
    texts = ["1.23", "∞", "0.012", "1000", "2e6", "0"]
    assert cells == dict(zip(itertools.permutations(range(3), 2), texts, strict=True))
    assert_array_equal(ax.images[0].get_array().mask, np.eye(3))


def test_26_classes_are_legible_and_hundreds_have_no_numbers(rng):
    ax = plot.class_pairs(paired(rng.uniform(1, 200, (26, 26))))
    ax.figure.draw_without_rendering()
    assert len(ax.texts) == 26 * 25
    assert min(text.get_size() for text in ax.texts) > 7
    assert max(text.get_window_extent().width for text in ax.texts) < ax.bbox.width / 26
    assert not plot.class_pairs(paired(np.ones((300, 300)))).texts


def test_names_stay_text_on_the_axes_given():
    from matplotlib import pyplot

    name, (figure, (left, right)) = r"$\bad{$", pyplot.subplots(1, 2, figsize=(7, 3))
    assert plot.class_pairs(paired([[0, 1], [1, 0]], [name, "b"], name), ax=left) is left
    assert plot.selection(searched([(1, 1)], 1, 1, name), ax=right) is right
    figure.canvas.draw()
    assert left.get_xticklabels()[0].get_text() == right.get_ylabel() == name
    assert_array_equal(figure.get_size_inches(), [7, 3])


def test_energy_adds_up_to_the_count_kept():
    ax = plot.energy(SimpleNamespace(n_components_=2, energy_ratio_=[0.6, 0.3, 0.1]))
    assert_allclose(ax.patches[0].get_data().values, [0.6, 0.3, 0.1])
    assert_allclose(points(ax)[0], [[1, 0.6], [2, 0.9], [3, 1]])
    assert_allclose(points(ax)[-1], [[2, 0.9]])
    assert legend(ax)[-1] == "2 kept: 90.0%"


@pytest.mark.parametrize(
    ("draw", "given", "message"),
    [
        (plot.selection, [], "fitted FeatureSelector"),
        (plot.selection, object(), "fitted FeatureSelector"),
        (plot.selection, [searched([], 1, 1, name) for name in "ab"], "one criterion"),
        (plot.class_pairs, np.eye(2), "pairwise_separability"),
        (plot.energy, object(), "fitted"),
    ],
)
def test_other_input_is_refused(draw, given, message):
    with pytest.raises(ValueError, match=message):
        draw(given)

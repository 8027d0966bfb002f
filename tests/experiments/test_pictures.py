"""Each picture shows the numbers that it was given, on the Axes that it was given."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import fastrl as rl


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close(figure)


def test_a_learning_curve_is_a_trailing_mean_and_its_label_stays_text(ax):
    assert rl.plot.learning_curve([1, 2, 3, 4], [0, 2, 4, 0], window=2, ax=ax, label=r"_pays $\x$") is ax
    assert ax.lines[0].get_ydata().tolist() == [0, 1, 3, 2]
    assert [text.get_text() for text in ax.get_legend().texts] == [r" _pays \$\x\$"]


def test_a_huge_early_return_does_not_blur_the_later_ones(ax):
    rl.plot.learning_curve(range(4), [-1e20, 1, 2, 4], window=2, ax=ax)
    assert ax.lines[0].get_ydata()[2:].tolist() == [1.5, 3]


def test_a_long_curve_has_few_points_and_keeps_its_extremes(ax):
    returns = np.zeros(100_000)
    returns[[12_345, 54_321]] = 7, -3
    rl.plot.learning_curve([], [], ax=ax)
    rl.plot.learning_curve(np.arange(100_000), returns, ax=ax)
    (band,) = ax.collections[0].get_paths()
    assert len(ax.lines[-1].get_xdata()) == 1000 and set(band.vertices[:, 1]) == {-3, 0, 7}


def test_a_large_grid_has_arrows_in_some_cells(ax):
    rl.plot.grid(np.zeros((300, 150)), np.zeros(45_000, int), moves=["right"], ax=ax)
    assert len(ax.collections[0].U) == 100 * 50


def test_episodes_and_sweeps_draw_themselves(ax):
    results = rl.sweep(rl.Sarsa, "CliffWalking-v1", grid={"epsilon": [0.1, 0.2]}, seeds=3, episodes=10)
    assert results.plot(ax, label="Sarsa") is ax
    assert [text.get_text() for text in ax.get_legend().texts] == ["Sarsa, epsilon=0.1", "Sarsa, epsilon=0.2"]
    assert len(ax.collections) == 2
    np.testing.assert_equal(ax.lines[1].get_ydata(), results.curves()[1].value)
    assert results[0].episodes.plot(ax) is ax
    np.testing.assert_equal(ax.lines[-1].get_ydata(), results[0].episodes.returns)


def test_a_grid_leaves_out_walls_and_points_along_the_policy(ax):
    maze = rl.envs.maze("S.\n#.\nG.")
    best = rl.solve(maze, 1.0)
    assert rl.plot.grid(best.values, best.policy, mdp=maze, ax=ax) is ax
    np.testing.assert_allclose(ax.images[0].get_array().filled(9), [[-4, -3], [9, -2], [0, -1]], atol=1e-6)
    arrows = ax.collections[0]
    assert np.sign([arrows.U, arrows.V]).T.tolist() == [[1, 0], [0, 1], [0, 1], [-1, 0]]


def test_a_policy_map_puts_the_first_variable_across(ax):
    def policy(points):
        return (points[:, 0] > 1).astype(int)

    assert rl.plot.policy_map(policy, [0, 1, 2], [5, 6], names=["stay", "go"], ax=ax) is ax
    assert ax.collections[0].get_array().tolist() == [[0, 0, 1]] * 2
    assert [label.get_text() for label in ax.figure.axes[1].get_yticklabels()] == ["stay", "go"]


def test_return_distributions_keep_their_mass_and_mark_their_means(ax):
    atoms, probs = np.arange(10), np.eye(10)[[2, 7]] / 2 + 0.05
    assert rl.plot.return_distributions(atoms, probs, ax=ax) is ax
    np.testing.assert_allclose([patch.get_data().values for patch in ax.patches], probs)
    np.testing.assert_allclose([line.get_xdata()[0] for line in ax.lines], probs @ atoms)


@pytest.mark.parametrize(
    "draw",
    [
        lambda ax: rl.plot.learning_curve([1, 2], [1], ax=ax),
        lambda ax: rl.plot.grid(np.zeros(6), ax=ax),
        lambda ax: rl.plot.grid(np.zeros((2, 3)), [0] * 6, ax=ax),
        lambda ax: rl.plot.grid(np.zeros(6), shape=(3, 3), ax=ax),
        lambda ax: rl.plot.grid(np.zeros((2, 3)), [9] * 6, moves=["up"], ax=ax),
        lambda ax: rl.plot.policy_map(np.zeros((2, 2)), [0, 1, 2], [0, 1], ax=ax),
        lambda ax: rl.plot.return_distributions([1, np.nan], ax=ax),
    ],
)
def test_arrays_that_do_not_fit_are_refused(draw, ax):
    with pytest.raises(ValueError, match=r"must|give|do not fit"):
        draw(ax)

"""The sections that both reports share: where the old policy fails, and one start before and after."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from gym_restructure.core.episodes import Episode, Runner
from gym_restructure.core.objectives import Success
from gym_restructure.core.situations import Describer
from gym_restructure.io.archive import atomic_write
from gym_restructure.reports import page
from gym_restructure.reports.errors import one_line
from gym_restructure.reports.failure_map import Judged, failure_map
from gym_restructure.reports.figures import save_figure
from gym_restructure.reports.filming import before_and_after, drawing, endings
from gym_restructure.reports.regions import RuleRegion


class Mended(NamedTuple):
    """An episode that the old policy fails, and actions that succeed from its start, with whose they are."""

    failure: Episode
    actions: Sequence[Any]
    by: str


def saved_image(figure: Figure | None, stem: Path, caption: str) -> str:
    """Write a figure as PNG and PDF, and return it as HTML."""
    return "" if figure is None else page.image(save_figure(figure, stem)[0].read_bytes(), caption)


def unless_it_fails(pictures: Callable[[], str]) -> str:
    """Envs fail to step or draw in many ways, and the rest of a report is worth having."""
    try:
        return pictures()
    except OSError:
        raise
    except Exception as error:
        return page.note(f"Some pictures are missing: {one_line(error)}")


def evidence(
    runner: Runner,
    success: Success,
    episodes: Judged,
    describer: Describer,
    clauses: Sequence[str],
    mended: Mended | None,
    out: Path,
) -> str:
    where = failures(runner, episodes, describer, clauses, out)
    animation = mended and unless_it_fails(lambda: _animation(runner, success, mended, out))
    return where + page.section("Before and after", animation or "")


def failures(
    runner: Runner,
    episodes: Judged,
    describer: Describer,
    clauses: Sequence[str],
    out: Path,
    regions: Sequence[RuleRegion] = (),
    meaning: str = "",
) -> str:
    """The section on where the old policy fails. `meaning` says what counts as a failure, if need be."""
    count = sum(not succeeded for _, succeeded in episodes)
    words = f"The old policy fails in {count} of the {len(episodes)} episodes looked at here. {meaning}"
    figure, caption = (
        failure_map(episodes, describer, clauses, regions),
        "The old policy's paths in the changed env.",
    )
    if figure is not None and figure.axes[0].patches:
        caption += " A box is where a rule applies, unless an earlier one does."
        if any(box.get_linestyle() != "solid" for box in figure.axes[0].patches):
            caption += " A dashed one has further conditions."
    paths = saved_image(figure, out / "failures", caption)
    ends = unless_it_fails(lambda: _endings(runner, episodes, out / "endings"))
    return page.section("Where the old policy fails", page.paragraph(words.strip()), paths, ends)


def _endings(runner: Runner, episodes: Judged, stem: Path) -> str:
    with drawing(runner.env):
        figure = endings(runner, episodes)
    return saved_image(figure, stem, "States in which failures end, commonest first.")


def _animation(runner: Runner, success: Success, mended: Mended, out: Path) -> str:
    with drawing(runner.env):
        gif = before_and_after(runner, success, mended.failure.seed, mended.failure.actions, mended.actions)
    if gif is None:
        return page.note("There is no animation: the env did not replay the start in the same way.")
    return saved_animation(gif, out, f"One start, played by the old policy and by {mended.by}.")


def saved_animation(gif: bytes, out: Path, caption: str) -> str:
    with atomic_write(out / "before-after.gif") as file:
        file.write(gif)
    return page.image(gif, caption, "gif")

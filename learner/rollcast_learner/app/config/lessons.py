"""What a run's curricula ask of its envs."""

from typing import Any

from rollcast_common.envs.lessons import CurrentLesson, Lesson
from rollcast_learner.app.config.root import Config


def lessons_at(config: Config, lesson: int | None) -> dict[str, int]:
    """This lesson of each curriculum, or its last."""
    last = {name: curriculum.last_lesson for name, curriculum in config.curricula.items()}
    return last if lesson is None else {name: min(lesson, n) for name, n in last.items()}


def parameters_of(config: Config, lessons: dict[str, int]) -> dict[str, Any]:
    values = (config.curricula[name].values(lesson) for name, lesson in lessons.items())
    return {name: value for each in values for name, value in each.items()}


def fixed_lesson(config: Config, lesson: int | None = None) -> Lesson | None:
    """For playing outside training; by default the last, which is the task itself."""
    parameters = parameters_of(config, lessons_at(config, lesson))
    return Lesson(0, parameters) if config.curricula else None


def fixed_syllabus(config: Config, lesson: int | None) -> CurrentLesson | None:
    return CurrentLesson(fixed_lesson(config, lesson)) if config.curricula else None

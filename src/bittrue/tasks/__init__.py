"""What a model's outputs mean: each task's labels, answers, metrics and agreement with float."""

from bittrue.tasks.registry import TASKS, AnyTask, find_task, needs, vetted
from bittrue.tasks.task import Drop, Task
from bittrue.tasks.values import Answer, Finding, GroundTruth, Inference, Subject, Table, inferences

__all__ = [
    "TASKS",
    "Answer",
    "AnyTask",
    "Drop",
    "Finding",
    "GroundTruth",
    "Inference",
    "Subject",
    "Table",
    "Task",
    "find_task",
    "inferences",
    "needs",
    "vetted",
]

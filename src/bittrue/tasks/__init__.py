"""What a model's outputs mean: each task's labels, answers, metrics and agreement with float."""

from bittrue.tasks.registry import TASKS, AnyTask, find_task, needs, vetted
from bittrue.tasks.task import Drop, Task
from bittrue.tasks.values import Answer, Finding, Inference, Subject, Table, Truth, inferences

__all__ = [
    "TASKS",
    "Answer",
    "AnyTask",
    "Drop",
    "Finding",
    "Inference",
    "Subject",
    "Table",
    "Task",
    "Truth",
    "find_task",
    "inferences",
    "needs",
    "vetted",
]

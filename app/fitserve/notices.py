"""Warnings: what a user is told when a request succeeded, but something was dropped, filled or chosen."""

from typing import Literal

from msgspec import Struct

NoticeCode = Literal[
    "charset_guessed",
    "collinear",
    "column_ignored",
    "column_renamed",
    "device_changed",
    "diverged",
    "duplicate_rows",
    "encoder_unused",
    "few_clusters",
    "few_rows_a_class",
    "few_rows_a_level",
    "member_failed",
    "no_known_words",
    "no_standard_errors",
    "not_converged",
    "out_of_range",
    "penalty_chosen",
    "positive_assumed",
    "row_counter",
    "rows_dropped",
    "rows_in_time_order",
    "rows_skipped",
    "schema_changed",
    "separation",
    "shape_changed",
    "suspect_values",
    "target_leak",
    "task_inferred",
    "theta_unbounded",
    "type_inferred",
    "unseen_category",
    "unseen_class",
    "values_binned",
    "values_filled",
    "vocabulary_cut",
    "warnings_cut",
]


class Notice(Struct, frozen=True, omit_defaults=True):
    """A warning: something was dropped, filled or chosen for the user."""

    code: NoticeCode
    detail: str
    column: str | None = None

"""What the server says in an error or a notice."""

from __future__ import annotations

from typing import NamedTuple


class Diagnostic(NamedTuple):
    """The fields of an error or a notice, under psycopg's names. Each is a `str`, or None if it was not sent."""

    severity: str | None = None
    severity_nonlocalized: str | None = None
    sqlstate: str | None = None
    message_primary: str | None = None
    message_detail: str | None = None
    message_hint: str | None = None
    statement_position: str | None = None
    internal_position: str | None = None
    internal_query: str | None = None
    context: str | None = None
    schema_name: str | None = None
    table_name: str | None = None
    column_name: str | None = None
    datatype_name: str | None = None
    constraint_name: str | None = None
    source_file: str | None = None
    source_line: str | None = None
    source_function: str | None = None


class Report:
    """The fields that errors and notices share. Each is None if the server did not send it.

    Attributes:
        sqlstate: The five characters that name the condition, such as `23505`.
        severity: `ERROR`, `WARNING`, `NOTICE` and so on, always in English.
        message: The main message, in one line.
        detail: More about what happened.
        hint: What might be done about it.
        position: Where in your statement it points, counted in characters from 1.
        context: The functions that were running, or the line of a COPY.
        schema_name: The schema of the object that it is about.
        table_name: The table that it is about.
        column_name: The column that it is about.
        datatype_name: The type that it is about.
        constraint_name: The constraint that it is about.
    """

    sqlstate: str | None = None
    severity: str | None = None
    message: str | None = None
    detail: str | None = None
    hint: str | None = None
    position: int | None = None
    context: str | None = None
    schema_name: str | None = None
    table_name: str | None = None
    column_name: str | None = None
    datatype_name: str | None = None
    constraint_name: str | None = None
    _sent = Diagnostic()

    @property
    def diag(self) -> Diagnostic:
        """All that the server sent, under psycopg's names."""
        return self._sent._replace(sqlstate=self.sqlstate)

    def _take(self, sent: Diagnostic) -> None:
        self._sent = sent
        self.sqlstate, self.severity = sent.sqlstate, sent.severity_nonlocalized or sent.severity
        self.message, self.detail, self.hint = sent.message_primary, sent.message_detail, sent.message_hint
        self.position = None if sent.statement_position is None else int(sent.statement_position)
        self.context, self.schema_name, self.table_name = sent.context, sent.schema_name, sent.table_name
        self.column_name, self.datatype_name = sent.column_name, sent.datatype_name
        self.constraint_name = sent.constraint_name

    def _summary(self) -> str:
        """The message, the detail and the hint, laid out as libpq does."""
        more = [f"{label}:  {text}" for label, text in (("DETAIL", self.detail), ("HINT", self.hint)) if text]
        return "\n".join([self.message or "", *more])


class Notice(Report):
    """A message of the server's that is no error, such as that of `RAISE WARNING`. It has the fields of an error."""

    def __str__(self) -> str:
        return f"{self.severity}: {self._summary()}"

    def __repr__(self) -> str:
        return f"<Notice {self.sqlstate} {str(self)!r}>"

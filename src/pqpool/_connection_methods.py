"""The documentation of a connection's methods, written once for threads and asyncio.

The two faces give each method its signature, and inherit its docstring from here.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import Any


class ConnectionMethods:
    __slots__ = ()

    @abstractmethod
    def query(self, *args: Any, **kwargs: Any) -> Any:
        """Runs a statement, and gives all its rows.

        Args:
            sql: One statement. Its placeholders are `$1`, `$2` or `$name`.
            params: A list or tuple for `$1`, `$2`, or a mapping for `$name`.
            into: What to make of each row in place of a `Row`: `dict`, `tuple`, or a class or function that takes the
                columns as keywords, such as a dataclass.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the connection.
            cache: False has the server parse and plan the statement afresh.

        Returns:
            A `Result`, which is a list of the rows.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            InterfaceError: The connection has been given back, or another call is using it.
        """

    @abstractmethod
    def query_one(self, *args: Any, **kwargs: Any) -> Any:
        """Runs a statement, and gives its first row.

        Args:
            sql: One statement. Its placeholders are `$1`, `$2` or `$name`.
            params: A list or tuple for `$1`, `$2`, or a mapping for `$name`.
            into: What to make of each row in place of a `Row`: `dict`, `tuple`, or a class or function that takes the
                columns as keywords, such as a dataclass.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the connection.
            cache: False has the server parse and plan the statement afresh.

        Returns:
            The first row, or None if there is none.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            InterfaceError: The connection has been given back, or another call is using it.
        """

    @abstractmethod
    def query_value(self, *args: Any, **kwargs: Any) -> Any:
        """Runs a statement, and gives one value.

        Args:
            sql: One statement. Its placeholders are `$1`, `$2` or `$name`.
            params: A list or tuple for `$1`, `$2`, or a mapping for `$name`.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the connection.
            cache: False has the server parse and plan the statement afresh.

        Returns:
            The first column of the first row, or None if there is no row.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            InterfaceError: The connection has been given back, or another call is using it.
        """

    @abstractmethod
    def execute(self, *args: Any, **kwargs: Any) -> Any:
        """Runs a statement or a script.

        Args:
            sql: One statement; or, if there are no `params`, several with `;` between them.
            params: A list or tuple for `$1`, `$2`, or a mapping for `$name`.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the connection.
            cache: False has the server parse and plan the statement afresh.

        Returns:
            The `Result` of the last statement. Its `rowcount` says how many rows were changed.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            InterfaceError: The connection has been given back, or another call is using it.
        """

    @abstractmethod
    def execute_many(self, *args: Any, **kwargs: Any) -> Any:
        """Runs one statement many times.

        The runs are sent together. Either all of them succeed, or none has any effect.

        Args:
            sql: One statement. Its placeholders are `$1`, `$2` or `$name`.
            rows: The parameters for each run.
            into: What to make of each row in place of a `Row`: `dict`, `tuple`, or a class or function that takes the
                columns as keywords, such as a dataclass.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the connection.
            cache: False has the server parse and plan the statement afresh.

        Returns:
            A `Result` with the rows that all the runs returned, in order, and their total `rowcount`.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            InterfaceError: The connection has been given back, or another call is using it.
        """

    @abstractmethod
    def transaction(self, *args: Any, **kwargs: Any) -> Any:
        """Makes a `with` block one transaction. Inside another transaction, the block is a savepoint.

        Args:
            isolation: `"read committed"`, `"repeatable read"` or `"serializable"`. By default, the server's.
            read_only: True refuses writes. By default, as the server has it.
            deferrable: True has a serializable, read-only transaction wait for a snapshot that cannot conflict.
            timeout: Seconds that the commit may take. By default, the `timeout` of the connection.

        Returns:
            A context manager. It commits if the block ends normally, and rolls back if the block raises.

        Raises:
            TransactionAborted: The block ended normally, but a statement in it had failed, so it was rolled back.
            CommitUnknown: The connection ended during the commit, so the work may or may not be stored.
            DatabaseError: The commit failed, as on a deferred constraint.
            InterfaceError: A savepoint was given `isolation`, `read_only` or `deferrable`.
        """

    @abstractmethod
    def pipeline(self, *args: Any, **kwargs: Any) -> Any:
        """Queues the statements of a `with` block, and sends them together in one round trip.

        Args:
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the connection.

        Returns:
            A context manager that gives a `Pipeline`. What is still queued is sent when the block ends, unless it
            raises.

        Raises:
            DatabaseError: A statement failed, and nobody had asked for its result when the block ended.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            InterfaceError: The connection has been given back, or another call is using it.
        """

    @abstractmethod
    def stream(self, *args: Any, **kwargs: Any) -> Any:
        """Reads the rows of a statement a batch at a time, so that a large result takes little memory.

        Args:
            sql: One statement. Its placeholders are `$1`, `$2` or `$name`.
            params: A list or tuple for `$1`, `$2`, or a mapping for `$name`.
            into: What to make of each row in place of a `Row`: `dict`, `tuple`, or a class or function that takes the
                columns as keywords, such as a dataclass.
            timeout: The seconds that may be spent waiting for the server, in all. By default, the `timeout` of the
                connection.
            cache: False has the server parse and plan the statement afresh.

        Returns:
            A context manager that gives an iterator of rows. Leaving its block early stops the query, and keeps what
            the query has done.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            InterfaceError: The connection has been given back, or another call is using it.
        """

    @abstractmethod
    def copy_in(self, *args: Any, **kwargs: Any) -> Any:
        """Runs `COPY ... FROM STDIN`. If the source raises, nothing is written.

        Args:
            sql: The COPY statement.
            source: The data, as bytes or a `str`; or a `Path`, an open file, or an iterable of chunks.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the connection.

        Returns:
            A `Result`, whose `rowcount` is the number of rows that were loaded.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            InterfaceError: The connection has been given back, or another call is using it.
        """

    @abstractmethod
    def copy_out(self, *args: Any, **kwargs: Any) -> Any:
        """Runs `COPY ... TO STDOUT`.

        Args:
            sql: The COPY statement. Its placeholders are `$1`, `$2` or `$name`.
            params: Their values. The server binds no parameter in a COPY, so each goes as a quoted literal of its type.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the connection.

        Returns:
            A context manager that gives an iterator of chunks of bytes.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            TransactionAborted: The block was left early, and stopping the query undid rows that it had written.
            InterfaceError: The connection has been given back, or another call is using it.
        """

    @abstractmethod
    def copy_rows(self, *args: Any, **kwargs: Any) -> Any:
        """Loads Python rows into a table by COPY. Either all are stored, or none.

        Args:
            table: Its name, or `(schema, name)`. pqpool quotes the names.
            columns: The names of the columns.
            rows: An iterable that has, for each row, its values in that order.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the connection.

        Returns:
            A `Result`, whose `rowcount` is the number of rows that were loaded.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            InterfaceError: The connection has been given back, or another call is using it.
        """

    @abstractmethod
    def listen(self, *args: Any, **kwargs: Any) -> Any:
        """Subscribes a connection from `pqpool.connect` to a channel. With a pool, use `pool.listen`.

        Args:
            channel: Its name, as `pg_notify` takes it.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the connection.

        Raises:
            InterfaceError: The connection is a borrowed one.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
        """

    @abstractmethod
    def notifications(self, *args: Any, **kwargs: Any) -> Any:
        """Iterates the notifications of the channels that `listen` has subscribed to.

        Args:
            timeout: Seconds after which the iteration ends, or None to go on for ever.

        Returns:
            An iterator of `Notification`s.

        Raises:
            ConnectionLost: The connection has ended.
            InterfaceError: The connection is a borrowed one.
        """

    @abstractmethod
    def close(self, *args: Any, **kwargs: Any) -> Any:
        """Closes the connection. If it was borrowed, its pool replaces it; to give it back instead, use `release`.

        Raises:
            CommitUnknown: A stream was still open, and its work may or may not be stored.
        """

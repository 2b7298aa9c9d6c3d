"""The documentation of a pool's methods, written once for threads and asyncio.

The two faces give each method its signature, and inherit its docstring from here.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from pqpool._pool_base import PoolBase


class PoolMethods(PoolBase):
    __slots__ = ()

    @classmethod
    @abstractmethod
    def create(cls, *args: Any, **kwargs: Any) -> Any:
        """Makes a pool, and opens its first connections. Make one for each process and database, and keep it.

        A duration is seconds or a `timedelta`, and None is no limit. Under asyncio, await this or use it in `async
        with`.

        Args:
            conninfo: A URL, a `key=value` string or a `Conninfo`; or a function that gives one for each new connection.
                What it leaves out comes from the `PG*` variables, as in `psql`.

        Keyword Args:
            size (int): The most connections that serve at once; 8 by default.
            min_size (int): How many are opened now, and kept open; `size` by default.
            wait (Duration): Seconds that a borrower waits for a connection; 5 by default.
            max_waiting (int): How many borrowers may wait. By default there is no limit.
            reset (bool): False lets a borrower's session state reach the next borrower.
            share (bool): False makes plain reads queue for a connection of their own.
            max_lifetime (Duration): Seconds after which a connection is replaced; 1800 by default.
            idle_check (Duration): Seconds after which an unused connection is pinged; 60 by default.
            max_idle (Duration): Seconds after which an unused connection above `min_size` is closed; 600 by default.
            warn_wait (Duration): A longer wait logs a warning; 0.1 seconds by default.
            warn_hold (Duration): A longer borrow logs a warning; 0.25 seconds by default.
            name (str): The name in logs, errors and metrics.
            standbys (Iterable): A conninfo for each streaming standby that reads may move to.
            max_staleness (Duration): How old a standby's answer may be. By default, and with None, it is never stale.
            timeout (Duration): Seconds after which a statement is cancelled. By default there is no limit.
            connect_timeout (Duration): Seconds for each attempt to connect. By default the conninfo's, or else 10.
            password (str | Callable): The password, or a function that gives it for each new connection.
            settings (Settings): Server settings that always hold.
            setup (str | Iterable[str]): Statements whose effect always holds. A pool runs them again in each reset.
            statement_cache (int): How many statements stay prepared on each connection: 256 by default, and 0 for none.
            pooler (bool): Whether PgBouncer or the like is in between. By default pqpool finds out.
            codecs (Mapping[str, Codec]): Conversions for further types, by the name of the type.
            json_dumps (Callable): Writes JSON, in place of `json.dumps`.
            json_loads (Callable): Reads JSON, in place of `json.loads`.
            on_notice (Callable): Called with each `Notice` of the server.

        Returns:
            The pool. As a context manager it closes when its block ends.

        Raises:
            ConnectError: No connection could be made. The message names each host and cause.
            ConninfoError: The connection string cannot be read.
            TypeError: An option is unknown, or its value is of the wrong type.
            ValueError: An option's value is out of range.
        """

    @abstractmethod
    def connection(self, *args: Any, **kwargs: Any) -> Any:
        """Borrows a connection for a `with` block. Each statement commits by itself.

        Args:
            wait: Seconds to wait for a connection, or None for no limit. By default, the pool's `wait`.
            settings: Server settings for this borrow alone, such as `{"role": "tenant"}`.
            lazy: True holds a connection only while one is needed. Plain reads before that hold none.
            max_staleness: For a lazy borrow, how old a standby's answer may be. By default, as the pool has it.

        Returns:
            A context manager that gives the connection, and gives it back however the block ends.

        Raises:
            PoolTimeout: No connection came free within `wait`.
            PoolClosed: The pool has been closed.
        """

    @abstractmethod
    def transaction(self, *args: Any, **kwargs: Any) -> Any:
        """Borrows a connection for a `with` block that is one transaction.

        Args:
            isolation: `"read committed"`, `"repeatable read"` or `"serializable"`. By default, the server's.
            read_only: True refuses writes. By default, as the server has it.
            deferrable: True has a serializable, read-only transaction wait for a snapshot that cannot conflict.
            wait: Seconds to wait for a connection, or None for no limit. By default, the pool's `wait`.
            settings: Server settings for this borrow alone, such as `{"role": "tenant"}`.
            lazy: True holds a connection only while one is needed. Plain reads before that hold none.
            max_staleness: For a lazy borrow, how old a standby's answer may be. By default, as the pool has it.

        Returns:
            A context manager that gives the connection. It commits if the block ends normally, and rolls back if the
            block raises.

        Raises:
            PoolTimeout: No connection came free within `wait`.
            PoolClosed: The pool has been closed.
            TransactionAborted: The block ended normally, but a statement in it had failed, so it was rolled back.
            CommitUnknown: The connection ended during the commit, so the work may or may not be stored.
            DatabaseError: The commit failed, as on a deferred constraint.
        """

    @abstractmethod
    def transact(self, *args: Any, **kwargs: Any) -> Any:
        """Calls a function in a transaction, and calls it again if the transaction fails for a passing reason.

        The passing reasons are a serialization failure, a deadlock, and a lost connection that stored nothing.

        Args:
            fn: Called with the connection. It may be called more than once, so it should do nothing that a rollback
                cannot undo.
            attempts: The most times that `fn` is called.
            isolation: `"read committed"`, `"repeatable read"` or `"serializable"`. By default, the server's.
            read_only: True refuses writes. By default, as the server has it.
            deferrable: True has a serializable, read-only transaction wait for a snapshot that cannot conflict.
            wait: Seconds to wait for a connection, or None for no limit. By default, the pool's `wait`.
            settings: Server settings for this borrow alone, such as `{"role": "tenant"}`.
            lazy: True holds a connection only while one is needed. Plain reads before that hold none.
            max_staleness: For a lazy borrow, how old a standby's answer may be. By default, as the pool has it.

        Returns:
            What `fn` returns.

        Raises:
            DatabaseError: The last attempt failed, or an attempt failed for another reason.
            CommitUnknown: The connection ended during the commit, so the work may or may not be stored.
            PoolTimeout: No connection came free within `wait`.
            PoolClosed: The pool has been closed.
        """

    @abstractmethod
    def use(self, *args: Any, **kwargs: Any) -> Any:
        """Calls a function with a borrowed connection, on which each statement commits by itself.

        Args:
            fn: Called once, with the connection.
            wait: Seconds to wait for a connection, or None for no limit. By default, the pool's `wait`.
            settings: Server settings for this borrow alone, such as `{"role": "tenant"}`.
            lazy: True holds a connection only while one is needed. Plain reads before that hold none.
            max_staleness: For a lazy borrow, how old a standby's answer may be. By default, as the pool has it.

        Returns:
            What `fn` returns.

        Raises:
            PoolTimeout: No connection came free within `wait`.
            PoolClosed: The pool has been closed.
        """

    @abstractmethod
    def acquire(self, *args: Any, **kwargs: Any) -> Any:
        """Borrows a connection, for code that cannot use a `with` block.

        Args:
            wait: Seconds to wait for a connection, or None for no limit. By default, the pool's `wait`.
            settings: Server settings for this borrow alone, such as `{"role": "tenant"}`.
            lazy: True holds a connection only while one is needed. Plain reads before that hold none.
            max_staleness: For a lazy borrow, how old a standby's answer may be. By default, as the pool has it.

        Returns:
            The connection. You must give it back with its `release()`.

        Raises:
            PoolTimeout: No connection came free within `wait`.
            PoolClosed: The pool has been closed.
        """

    @abstractmethod
    def diagnose(self, *args: Any, **kwargs: Any) -> Any:
        """Tells whether a statement stays prepared and is plain, and if not, why. The statement is parsed, but not run.

        Args:
            sql: The statement.
            settings: The settings that its borrow would have.

        Returns:
            A `Diagnosis`.

        Raises:
            DatabaseError: The statement is wrong, whatever the types of its parameters are.
            PoolTimeout: No connection came free within `wait`.
            PoolClosed: The pool has been closed.
        """

    @abstractmethod
    def listen(self, *args: Any, **kwargs: Any) -> Any:
        """Listens for notifications, on a connection that is outside the pool and is replaced when it is lost.

        Args:
            *channels: The names of the channels, as `pg_notify` takes them.

        Returns:
            A listener, which yields the notifications. Close it, or use it as a context manager.

        Raises:
            ConnectError: No connection could be made, or a pooler in transaction mode keeps notifications away.
            PoolClosed: The pool has been closed.
        """

    @abstractmethod
    def query(self, *args: Any, **kwargs: Any) -> Any:
        """Runs a statement on a connection that is borrowed for this call alone, and gives all its rows.

        Args:
            sql: One statement. Its placeholders are `$1`, `$2` or `$name`.
            params: A list or tuple for `$1`, `$2`, or a mapping for `$name`.
            into: What to make of each row in place of a `Row`: `dict`, `tuple`, or a class or function that takes the
                columns as keywords, such as a dataclass.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the pool.
            cache: False has the server parse and plan the statement afresh.
            wait: Seconds to wait for a connection, or None for no limit. By default, the pool's `wait`.
            settings: Server settings for this call alone, such as `{"role": "tenant"}`.
            group: True lets a plain INSERT share its transaction with other calls of it that are waiting.
            max_staleness: Seconds: how old a standby's answer may be. 0 is never stale. By default, as the pool has it.

        Returns:
            A `Result`, which is a list of the rows.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            PoolTimeout: No connection came free within `wait`.
            PoolClosed: The pool has been closed.
        """

    @abstractmethod
    def query_one(self, *args: Any, **kwargs: Any) -> Any:
        """Runs a statement on a connection that is borrowed for this call alone, and gives its first row.

        Args:
            sql: One statement. Its placeholders are `$1`, `$2` or `$name`.
            params: A list or tuple for `$1`, `$2`, or a mapping for `$name`.
            into: What to make of each row in place of a `Row`: `dict`, `tuple`, or a class or function that takes the
                columns as keywords, such as a dataclass.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the pool.
            cache: False has the server parse and plan the statement afresh.
            wait: Seconds to wait for a connection, or None for no limit. By default, the pool's `wait`.
            settings: Server settings for this call alone, such as `{"role": "tenant"}`.
            group: True lets a plain INSERT share its transaction with other calls of it that are waiting.
            max_staleness: Seconds: how old a standby's answer may be. 0 is never stale. By default, as the pool has it.

        Returns:
            The first row, or None if there is none.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            PoolTimeout: No connection came free within `wait`.
            PoolClosed: The pool has been closed.
        """

    @abstractmethod
    def query_value(self, *args: Any, **kwargs: Any) -> Any:
        """Runs a statement on a connection that is borrowed for this call alone, and gives one value.

        Args:
            sql: One statement. Its placeholders are `$1`, `$2` or `$name`.
            params: A list or tuple for `$1`, `$2`, or a mapping for `$name`.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the pool.
            cache: False has the server parse and plan the statement afresh.
            wait: Seconds to wait for a connection, or None for no limit. By default, the pool's `wait`.
            settings: Server settings for this call alone, such as `{"role": "tenant"}`.
            group: True lets a plain INSERT share its transaction with other calls of it that are waiting.
            max_staleness: Seconds: how old a standby's answer may be. 0 is never stale. By default, as the pool has it.

        Returns:
            The first column of the first row, or None if there is no row.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            PoolTimeout: No connection came free within `wait`.
            PoolClosed: The pool has been closed.
        """

    @abstractmethod
    def execute(self, *args: Any, **kwargs: Any) -> Any:
        """Runs a statement or a script on a connection that is borrowed for this call alone.

        Args:
            sql: One statement; or, if there are no `params`, several with `;` between them.
            params: A list or tuple for `$1`, `$2`, or a mapping for `$name`.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the pool.
            cache: False has the server parse and plan the statement afresh.
            wait: Seconds to wait for a connection, or None for no limit. By default, the pool's `wait`.
            settings: Server settings for this call alone, such as `{"role": "tenant"}`.
            group: True lets a plain INSERT share its transaction with other calls of it that are waiting.
            max_staleness: Seconds: how old a standby's answer may be. 0 is never stale. By default, as the pool has it.

        Returns:
            The `Result` of the last statement. Its `rowcount` says how many rows were changed.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            PoolTimeout: No connection came free within `wait`.
            PoolClosed: The pool has been closed.
        """

    @abstractmethod
    def execute_many(self, *args: Any, **kwargs: Any) -> Any:
        """Runs one statement many times on a connection that is borrowed for this call alone.

        The runs are sent together. Either all of them succeed, or none has any effect.

        Args:
            sql: One statement. Its placeholders are `$1`, `$2` or `$name`.
            rows: The parameters for each run.
            into: What to make of each row in place of a `Row`: `dict`, `tuple`, or a class or function that takes the
                columns as keywords, such as a dataclass.
            timeout: Seconds after which the statement is cancelled, or None for no limit. By default, the `timeout` of
                the pool.
            cache: False has the server parse and plan the statement afresh.
            wait: Seconds to wait for a connection, or None for no limit. By default, the pool's `wait`.
            settings: Server settings for this call alone, such as `{"role": "tenant"}`.

        Returns:
            A `Result` with the rows that all the runs returned, in order, and their total `rowcount`.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
            PoolTimeout: No connection came free within `wait`.
            PoolClosed: The pool has been closed.
        """

    @abstractmethod
    def close(self, *args: Any, **kwargs: Any) -> Any:
        """Closes the idle connections now, and the borrowed ones when they come back. Later borrows raise `PoolClosed`.

        Args:
            wait: Seconds to wait for the borrowed ones, or None for no limit.
        """

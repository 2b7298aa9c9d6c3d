from collections.abc import Callable, Sequence
from typing import final

from typing_extensions import disjoint_base

from pqpool._catalog.facts import Catalog
from pqpool._session.holding.plan import Plan
from pqpool._types.types import Types
from pqpool._wire.wire import Wire

def can_be_local(name: str) -> bool: ...

@final
class Knowledge:
    catalog: Catalog | None
    first_types: Types
    capacity: int
    is_pooled: bool

@final
class PoolFacts:
    @property
    def knowledge(self) -> Knowledge: ...
    @property
    def others_settings(self) -> dict[str, str]: ...
    hidden_prepares: bool
    has_searched_functions: bool
    discards_plans: bool
    functions_digest: str | None
    functions_changed: bool
    plpgsql_is_public: bool
    reset_works: bool
    has_standby: bool
    may_reach_standby: bool
    wants_primary: bool

@final
class Request:
    def __init__(self, /, *args: object, **kwargs: object) -> None: ...
    @property
    def sql(self) -> str: ...
    @property
    def has_params(self) -> bool: ...
    @property
    def runs(self) -> Sequence[Sequence[object]]: ...

@disjoint_base
class Session:
    address: tuple[str, int, str]
    is_standby: bool
    @property
    def closed(self) -> bool: ...
    @property
    def wire(self) -> Wire: ...
    def __init__(
        self, wire: Wire, facts: PoolFacts, plan: Plan, types: Types, writable: bool, deadline: float
    ) -> None: ...
    def stop_and_close(self, is_counted: Callable[[], bool] | None = None) -> None: ...

@disjoint_base
class HeldSession(Session): ...

@final
class PassingSession(HeldSession): ...

@final
class UnheldSession(Session): ...

@final
class SingleUseSession(Session): ...

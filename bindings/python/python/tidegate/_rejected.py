"""The exception for a call that was refused."""


class Rejected(Exception):
    """A gate refused the call, which never ran. The message says why and when to come back.

    Attributes:
        reason: Such as "full", "queue_full", "timeout", "deadline", "rate_limited" or "nested".
        retry_after: The seconds after which to try again, or None if trying again will not help.
        gate: The name of the gate that refused, which may be an outer one.
        limit: That gate's limit.
        policy: That gate's policy.
        scope: What the limit holds over: "process", "host" or "deployment".
    """

    __module__ = "tidegate"

    def __init__(
        self,
        message: str,
        reason: str,
        retry_after: float | None,
        gate: str,
        limit: int,
        policy: str,
        scope: str,
        _rejection: object = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry_after = retry_after
        self.gate = gate
        self.limit = limit
        self.policy = policy
        self.scope = scope
        self._rejection = _rejection

    def __reduce__(self) -> tuple[type["Rejected"], tuple[object, ...]]:
        facts = (self.reason, self.retry_after, self.gate, self.limit, self.policy, self.scope)
        return type(self), (str(self), *facts)

"""Hears of a node that is about to go. Ray drains a node when it gets SIGTERM, and on `ray drain-node`.

Ray Train's own `get_preemption_info` makes all ranks meet at an actor, and does not watch the head or the scorers.
"""

from collections.abc import Callable

from ray._private.state import state


def node_warnings() -> Callable[[], bool]:
    """Returns a question that is true once for each such node."""
    known: set[str] = set()

    def is_warned() -> bool:
        # A node without a deadline is idle, and the autoscaler takes it away.
        new = {node for node, deadline in state.get_draining_nodes().items() if deadline} - known
        known.update(new)
        return bool(new)

    return is_warned

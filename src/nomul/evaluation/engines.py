"""The native engine of each network, built once."""

from typing import TYPE_CHECKING

from nomul.ir import Network

if TYPE_CHECKING:
    from nomul.backends.native.engine import Engine


def get_engine(network: Network) -> Engine:
    """Return the engine of `network`. Like a `cached_property`, it is stored in the instance dictionary."""
    if "engine" not in vars(network):
        from nomul.backends.native.engine import Engine

        vars(network)["engine"] = Engine(network)
    engine: Engine = vars(network)["engine"]
    return engine

"""Paddle Lite, for an .nb model. Its package needs an older Python, so it runs in a worker."""

from collections.abc import Sequence

from bittrue.engines import vendor
from bittrue.engines.base import EngineOptions
from bittrue.engines.remote import RemoteEngine


class PaddleLiteEngine(RemoteEngine):
    def _command(self, options: EngineOptions) -> Sequence[str]:
        return vendor.worker_command("paddlelite", options)

"""Runs a long-lived program: logging, signals, its tasks, and a clean exit."""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any

from numafit.errors import SetupError
from numafit.logs import OneLine
from numafit.text import printable


def run_service(
    program: str,
    log_level: str,
    main: Coroutine[Any, Any, None],
    log_format: str = "text",
    new_loop: Callable[[], asyncio.AbstractEventLoop] | None = None,
) -> int:
    """Runs `main` until it returns, or until SIGTERM or SIGINT cancels it. Returns the exit status."""
    handler = logging.StreamHandler()
    handler.setFormatter(OneLine(log_format))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    for package in ("numafit", program.replace("-", "_")):
        logging.getLogger(package).setLevel(log_level.upper())
    try:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            runner.run(_until_signalled(main))
    except SetupError as error:
        if log_format == "json":
            logging.getLogger(__name__).error("%s", error)
        else:
            print(f"{program}: {printable(str(error))}", file=sys.stderr)
        return 1
    return 0


async def _until_signalled(main: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(main)
    for signum in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signum, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


async def run_together(*coroutines: Coroutine[Any, Any, None]) -> None:
    """The first to fail ends them all, with its own exception."""
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(coroutine)
    except* SetupError as failures:
        raise failures.exceptions[0] from None

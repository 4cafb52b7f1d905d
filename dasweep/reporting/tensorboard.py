"""`dasweep ui`: TensorBoard for a run, on loopback."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from tensorboard import program

from dasweep.errors import Failure
from dasweep.storage.event_files import UPLOAD_SECONDS
from dasweep.storage.manifest import find_run
from dasweep.storage.remote_path import download_directory, get_local_path


def serve_tensorboard(path: Path, port: int | None) -> None:
    """Serve the run directory `path` until interrupted. A `port` of None selects a free one."""
    run = find_run(path)
    logging.disable(logging.CRITICAL)
    server = program.TensorBoard()
    download_directory(run.tensorboard)
    server.configure(logdir=str(get_local_path(run.tensorboard)), host="127.0.0.1", port=port)
    try:
        address = server.launch()
    except program.TensorBoardServerException as error:
        raise Failure(error.msg) from None
    print(
        f"TensorBoard is at {address} until Ctrl-C. Filter its runs by task or group.", flush=True
    )
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(UPLOAD_SECONDS)
            download_directory(run.tensorboard)

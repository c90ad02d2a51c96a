"""A container's health check: has a worker of this host sent its heartbeat to Redis lately?

Exits 0 if so, 1 if not, and 3 if Redis can't be asked, which restarting a worker wouldn't mend.
"""

import socket
import sys

from jobmill.errors import JobmillError
from jobmill.settings import Settings
from jobmill.store.connection import Store
from jobmill.store.fleet import live_workers


def main() -> int:
    try:
        workers = live_workers(Store(Settings.load().redis_url or "", patience=0))
    except JobmillError as error:
        print(error)
        return error.exit_code
    # An id is the host's name, a process id and a random part.
    if any(worker.id.rsplit("-", 2)[0] == socket.gethostname() for worker in workers):
        return 0
    print("No worker of this host has a current heartbeat.")
    return 1


if __name__ == "__main__":
    sys.exit(main())

"""The log, the options, the heartbeat and the system calls that every layer of the actor uses."""

import logging

log = logging.getLogger("rollcast.actor")

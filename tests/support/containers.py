"""Adapts a container's arguments and variables for a process on this machine."""

import re

from support.processes import free_port


class Localizer:
    """Swaps a container's mounts, ports and host names for folders and ports on loopback."""

    def __init__(self, hosts, ports, shared=None):
        """`shared` has the local port for each one that another container listens on."""
        self.ports = {port: free_port() for port in ports} | (shared or {})
        self._swaps = {"0.0.0.0": "127.0.0.1"}
        self._swaps |= {f"{host}:": "127.0.0.1:" for host in hosts}
        self._swaps |= {str(port): str(local) for port, local in self.ports.items()}

    def __call__(self, text, mounts=None):
        """`mounts` has a local path for each path in the container."""
        swaps = self._swaps | {inside: str(path) for inside, path in (mounts or {}).items()}
        # One pass, so that nothing which was swapped in is swapped again.
        anything = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
        return re.sub(rf"(?<![\w.-])(?:{anything})", lambda match: swaps[match[0]], text)

"""With this folder on PYTHONPATH, Python looks to Rollcast's own code as it does on Windows.

The standard library and the dependencies are still this system's, so they keep what they need.
"""

import ctypes
import faulthandler
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import types
import warnings

import psutil  # noqa: F401 (It needs modules that are hidden below.)

ABSENT = object()
NEW_PROCESS_GROUP = 0x200


def replace(module, absent="", **others):
    def seen(name, instead):
        def get(self):
            spec = sys._getframe(1).f_globals.get("__spec__")
            ours = spec is not None and spec.name.startswith("rollcast_")
            value = instead if ours else vars(self).get(name, ABSENT)
            if value is ABSENT:
                raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
            return value

        return property(get)

    plain = types.ModuleType
    changes = dict.fromkeys(absent.split(), ABSENT) | others
    members = {name: seen(name, instead) for name, instead in changes.items()}
    # Without this, Python 3.14 optimises a module's attributes past their properties.
    members["__getattribute__"] = lambda self, name: plain.__getattribute__(self, name)
    module.__class__ = type("Module", (plain,), members)


def popen(*words, creationflags=0, start_new_session=False, **options):
    assert not options.keys() & {"preexec_fn", "pass_fds", "process_group"}
    own_group = bool(creationflags & NEW_PROCESS_GROUP)
    return subprocess.Popen(*words, start_new_session=own_group, **options)


def kill(pid, _):
    os.kill(pid, signal.SIGKILL)


def deaf(wait):
    """A Ctrl-C takes effect only once the wait is over."""

    def waiting(*arguments, **options):
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return wait(*arguments, **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    return waiting


def refuse_kernel_files(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        caller = sys._getframe(1).f_globals["__name__"]
        if not caller.startswith("psutil"):  # On Windows, it has other sources.
            raise FileNotFoundError(arguments[0])


sys.modules.update(dict.fromkeys(["fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"]))
replace(sys, platform="win32")
replace(
    os,
    "fork getloadavg getpgid getuid killpg mkfifo nice register_at_fork sched_getaffinity setsid "
    "sysconf uname",
    name="nt",
    kill=kill,
)
replace(signal, "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGSTOP SIGUSR1 alarm pthread_kill")
replace(subprocess, Popen=popen, CREATE_NEW_PROCESS_GROUP=NEW_PROCESS_GROUP)
replace(socket, "AF_UNIX SO_REUSEPORT")
replace(select, "epoll poll")
replace(faulthandler, "register")
replace(ctypes, "CDLL")  # It exists, but has no C library to load.
threading.Thread.join, threading.Event.wait = (
    deaf(threading.Thread.join),
    deaf(threading.Event.wait),
)
sys.addaudithook(refuse_kernel_files)
warnings.filterwarnings("error", category=EncodingWarning, module="rollcast_|__main__")

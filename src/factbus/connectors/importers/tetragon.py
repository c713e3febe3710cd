"""Tetragon: the files, addresses and programs that a workload touched. Arguments are not recorded."""

import posixpath
import re
from collections.abc import Iterator
from ctypes import c_int32
from itertools import pairwise
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from factbus.connectors.accesses import AccessMode, ResourceAccess
from factbus.connectors.importers.importer import Importer, Skipped, event_id, finding, identity_edge
from factbus.events.event import Event
from factbus.events.payloads.fields import Time

SOURCE = "tetragon"

# Linux's numbers, whichever system runs the import.
_NOT_PERMITTED = {-1, -13}  # EPERM, EACCES
_CONNECTING = -115  # EINPROGRESS
_WORKING_FOLDER = -100  # AT_FDCWD
_CREATE_OR_TRUNCATE = 0o100 | 0o1000  # O_CREAT, O_TRUNC

# One operation is probed under many names: `__x64_sys_unlink`, `vfs_unlink`, `security_path_unlink`.
_FAMILY = re.compile(r"(?:__\w+?_sys_|do_sys_|sys_enter_|sys_|vfs_|(?:security_)?(?:path_|inode_)?)")
_CHANGES_A_FOLDER = re.compile(r"(?:unlink|rmdir|rename|mkdir|mknod|link|symlink)(?:at2?)?|create?")
_CHANGES_A_FILE = re.compile(r"(?:file_|f|l)?(?:truncate|chmod|chown|setattr|setxattr|removexattr|allocate)(?:at2?)?")
_WRITES = re.compile(r"p?write(?:v2?|64)?")
_READS = re.compile(r"p?read(?:v2?|64)?")
_OPENS = ("open", "openat", "openat2")
_CONNECTS = ("tcp_connect", "socket_connect", "connect")
# The bits of a hook's first number that mean reading, and those that mean writing.
_ACCESS_BITS = {"file_permission": (4, 2 | 8), "mmap_file": (1, 2)}
_ENFORCING = {f"KPROBE_ACTION_{name}" for name in ("OVERRIDE", "SIGKILL", "SIGNAL", "NOTIFYENFORCER", "NOTIFYKILLER")}


class _Pod(Struct):
    namespace: str = ""
    name: str = ""
    workload: str = ""


class _Process(Struct):
    exec_id: str = ""
    tid: int | None = None
    binary: str = ""
    cwd: str = ""
    pod: _Pod | None = None


class _File(Struct):
    path: str = ""


class _Socket(Struct):
    daddr: str = ""
    dport: int = 0


class _Address(Struct):
    addr: str = ""
    port: int = 0


class _Argument(Struct):
    int_arg: int | None = None
    uint_arg: int | None = None
    long_arg: int | None = None
    size_arg: int | None = None
    string_arg: str = ""
    file_arg: _File | None = None
    path_arg: _File | None = None
    sock_arg: _Socket | None = None
    sockaddr_arg: _Address | None = None

    @property
    def number(self) -> int | None:
        """Signed, even where the policy reads it as unsigned."""
        given = (self.int_arg, self.uint_arg, self.long_arg, self.size_arg)
        return next((c_int32(each).value for each in given if each is not None), None)


class _Probe(Struct):
    process: _Process
    function_name: str = ""
    event: str = ""  # a tracepoint's name
    args: list[_Argument] = []
    returned: _Argument | None = field(default=None, name="return")
    action: str = ""
    return_action: str = ""

    @property
    def operation(self) -> str:
        return _FAMILY.sub("", self.function_name or self.event, count=1)

    @property
    def outcome(self) -> Literal["done", "refused", "failed"]:
        """The result decides if there is one, because in monitor mode Tetragon names actions that it did not take."""
        result = self.returned.number if self.returned else None
        is_enforced = not _ENFORCING.isdisjoint((self.action, self.return_action))
        if result is None:
            return "refused" if is_enforced else "done"
        if result >= 0 or result == _CONNECTING:
            return "done"
        return "refused" if result in _NOT_PERMITTED or is_enforced else "failed"


class _Report(Struct):
    time: Time
    node_name: str = ""
    process_exec: _Probe | None = None
    process_kprobe: _Probe | None = None
    process_lsm: _Probe | None = None
    process_tracepoint: _Probe | None = None


class Tetragon(Importer):
    def convert(self, record: dict[str, Any]) -> Iterator[Event | Skipped]:
        report = msgspec.convert(record, _Report, strict=False)
        probe = report.process_exec or report.process_kprobe or report.process_lsm or report.process_tracepoint
        if not probe:
            yield Skipped("a process's exit or another event that is not an access")
            return
        process, time = probe.process, report.time
        function = probe.function_name or probe.event or "exec"
        found = (
            [ResourceAccess("process.binary", process.binary, "unknown")] if report.process_exec else _touched(probe)
        )
        touched = [touch for touch in dict.fromkeys(found) if touch.resource]
        pod = process.pod
        origin = f"{pod.namespace}/{pod.workload or pod.name}" if pod else f"{report.node_name}:{process.binary}"
        # The time as written, because its nanoseconds tell two reads apart.
        key = (report.node_name, record["time"], process.exec_id, process.tid, origin, function)
        if probe.outcome == "refused":
            title = f"The kernel refused {function}" + (f" on {touched[0].resource}" if touched else "")
            id_ = event_id(SOURCE, (*key, *(touched[0] if touched else ())), True, time=time)
            yield finding(id_, source=SOURCE, kind="access_denied", identity=origin, title=title, time=time)
        elif probe.outcome == "failed":
            yield Skipped("the call failed")
        elif not touched:
            yield Skipped("a probe that names no file and opens no connection")
        else:
            tool = function if report.process_exec else process.binary or None
            for touch in touched:
                edge = identity_edge(origin, touch, is_exact=bool(pod), time=time, source="ebpf", tool_ref=tool)
                yield Event.of(edge, id=event_id(SOURCE, (*key, *touch), False, time=time), source=SOURCE)


def _touched(probe: _Probe) -> list[ResourceAccess]:
    if probe.operation in _CONNECTS:
        return list(_endpoints(probe.args))[:1]
    paths = _resolved_paths(probe) or _paths_in_strings(probe)
    return [ResourceAccess("file", path, _file_mode(probe)) for path in paths]


def _endpoints(arguments: list[_Argument]) -> Iterator[ResourceAccess]:
    for argument in arguments:
        socket, address = argument.sock_arg or _Socket(), argument.sockaddr_arg or _Address()
        host, port = (socket.daddr, socket.dport) if socket.dport else (address.addr, address.port)
        if host:
            yield ResourceAccess("net.endpoint", f"[{host}]:{port}" if ":" in host else f"{host}:{port}", "unknown")


def _resolved_paths(probe: _Probe) -> list[str]:
    """The paths that Tetragon looked up in the kernel. A deletion or a rename has pairs of a folder and its entry."""
    paths = [file.path for argument in probe.args if (file := argument.file_arg or argument.path_arg)]
    if not _CHANGES_A_FOLDER.fullmatch(probe.operation):
        return paths[:1]
    if len(paths) != (4 if probe.operation == "rename" else 2):
        return paths
    # An entry's own path lacks the mount point, and some versions cannot resolve it at all.
    pairs = zip(paths[::2], paths[1::2], strict=True)
    return [posixpath.join(folder, posixpath.basename(entry)) if entry else folder for folder, entry in pairs]


def _paths_in_strings(probe: _Probe) -> list[str]:
    """The paths that a system call was given. Other calls' strings may hold anything, and are not read."""
    operation, paths, is_from_cwd = probe.operation, [], True
    if operation not in _OPENS and not (_CHANGES_A_FOLDER.fullmatch(operation) or _CHANGES_A_FILE.fullmatch(operation)):
        return []
    for argument in probe.args:
        if path := argument.string_arg:
            paths.append(posixpath.normpath(posixpath.join(probe.process.cwd if is_from_cwd else "", path)))
        else:
            is_from_cwd = argument.number == _WORKING_FOLDER
    # A link's first path is only pointed at, and an attribute's name or value is no path.
    return paths if operation.startswith("rename") else paths[-1:] if "link" in operation else paths[:1]


def _file_mode(probe: _Probe) -> AccessMode:
    operation = probe.operation
    reads = bool(_READS.fullmatch(operation))
    writes = any(pattern.fullmatch(operation) for pattern in (_CHANGES_A_FOLDER, _CHANGES_A_FILE, _WRITES))
    if operation in _ACCESS_BITS:
        mask = next((argument.number for argument in probe.args if argument.number is not None), 0)
        reads, writes = (bool(mask & bits) for bits in _ACCESS_BITS[operation])
    elif operation in ("open", "openat") and (flags := _open_flags(probe.args)) is not None:
        reads, writes = flags & 3 != 1, bool(flags & (3 | _CREATE_OR_TRUNCATE))
    return "readwrite" if reads and writes else "read" if reads else "write" if writes else "unknown"


def _open_flags(arguments: list[_Argument]) -> int | None:
    """The number after the path. Its low bits are 0 to read, 1 to write and 2 for both."""
    return next((after.number for path, after in pairwise(arguments) if path.string_arg), None)

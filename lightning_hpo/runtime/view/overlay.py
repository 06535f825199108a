"""A view that the kernel makes: an overlay on the working directory, in a mount namespace.

Every path into the project then leads to the view, whoever opens it and however it is spelt.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import hashlib
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from lightning_hpo.runtime.view.layout import Layout
from lightning_hpo.runtime.view.paths import is_within, rebased, remove, walk

KIND_VARIABLE = "LIGHTNING_HPO_VIEW"  # "links" does without namespaces

_CLONE_FS, _CLONE_NEWNS, _CLONE_NEWUSER = 0x200, 0x20000, 0x10000000
_MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE, _MNT_DETACH = 0x20, 0x1000, 0x4000, 0x80000, 2
_CAP_SYS_ADMIN, _CAPABILITY_VERSION, _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 21, 0x20080522, 47, 2

_may_unshare: bool | None = None  # forks inherit the answer
_prepared_pid: int | None = None


def prepare_process() -> None:
    """Give this process mounts of its own, if the system allows it.

    Call it while the process has one thread. A process whose forks are ranks of one trial must
    have called it too, since only processes in one user namespace can share their mounts.
    """
    global _may_unshare, _prepared_pid
    if sys.platform != "linux" or os.environ.get(KIND_VARIABLE) == "links":
        return
    if _may_unshare is None:
        _may_unshare = _succeeds_in_a_fork(_unshare)
    if _may_unshare and _prepared_pid != os.getpid():
        with suppress(OSError):
            _unshare()
            _prepared_pid = os.getpid()


def mount(layout: Layout, hidden_files: list[str]) -> bool:
    """Lay the copy and the trial's own files over the working directory, if that can be done."""
    if _prepared_pid != os.getpid() or not _suits_an_overlay(layout.working_directory):
        return False
    try:
        _mount_layers(layout, hidden_files)
    except OSError:  # an old kernel, or a file system that cannot take an upper layer
        with suppress(OSError):
            _call("umount2", os.fsencode(_mount_point(layout)), _MNT_DETACH)
        for entry in walk(layout.upper):
            is_link = entry.is_symlink() and rebased(entry.path, layout.upper, "") in _links(layout)
            if is_link or stat.S_ISCHR(entry.stat(follow_symlinks=False).st_mode):
                os.unlink(entry.path)
        return False
    if is_within(layout.sweep, layout.working_directory):
        bind(layout, layout.sweep)
        # A search of the whole project must not turn up the files of other trials.
        _mount("tmpfs", os.path.dirname(layout.directory), "tmpfs", options="mode=755")
        os.mkdir(layout.directory)
        bind(layout, layout.directory)
    return True


def join(pid: int) -> None:
    """Go over to the mounts of another process of the same trial."""
    theirs = f"/proc/{pid}/ns/mnt"
    if os.readlink(theirs) != os.readlink("/proc/thread-self/ns/mnt"):
        with open(theirs, "rb") as namespace:
            _call("unshare", _CLONE_FS)
            _call("setns", namespace.fileno(), _CLONE_NEWNS)


def underneath(layout: Layout, path: str) -> str:
    """The name under which a path is seen as other processes see it, with no overlay."""
    return rebased(path, os.sep, os.path.join(_mount_point(layout), "root"))


def bind(layout: Layout, folder: str) -> None:
    """Let the real folder show through the overlay."""
    os.makedirs(folder, exist_ok=True)
    _mount(underneath(layout, folder), folder, flags=_MS_BIND | _MS_REC)


def refresh(layout: Layout) -> None:
    """Make the overlay forget which names it has found to be missing."""
    with suppress(OSError):  # then the trial prepares its data for itself
        _mount("overlay", layout.working_directory, flags=_MS_REMOUNT)


def clean_up(layout: Layout) -> None:
    with suppress(OSError):
        os.rmdir(_mount_point(layout))
    for folder, inner, _ in os.walk(layout.part("work")):
        for name in inner:
            os.chmod(os.path.join(folder, name), 0o700)  # the kernel gave them no rights


def moving_across_mounts(rename: Callable[..., None]) -> Callable[..., None]:
    """An overlay is a device of its own, and cannot rename the folders that lie below it."""

    @functools.wraps(rename)
    def move(src: Any, dst: Any, **folders: Any) -> None:
        try:
            rename(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or folders:
                raise
            partial = f"{os.fsdecode(dst)}.{os.getpid()}.partial"
            if os.path.isdir(src) and not os.path.islink(src):
                shutil.copytree(src, partial, symlinks=True)
            else:
                shutil.copy2(src, partial, follow_symlinks=False)
            rename(partial, dst)
            remove(src)

    return move


def _mount_layers(layout: Layout, hidden_files: list[str]) -> None:
    here, point = layout.working_directory, _mount_point(layout)
    clean_up(layout)  # after a sweep that was killed, and whose folder was then removed
    os.mkdir(point, 0o700)
    _mount("tmpfs", point, "tmpfs", options="mode=700")
    for name in ("root", "code", "empty"):
        os.mkdir(os.path.join(point, name))
    _mount(os.sep, underneath(layout, os.sep), flags=_MS_BIND | _MS_REC)
    for name, target in _links(layout).items():
        _place_in_upper(layout, name, functools.partial(os.symlink, target))
    for path in filter(layout.is_in_project, hidden_files):
        _place_in_upper(layout, rebased(path, here, ""), lambda p: os.mknod(p, stat.S_IFCHR))
    os.mkdir(layout.part("work"))
    shutil.copymode(here, layout.upper)
    with ExitStack() as opened:

        def plain(folder: str) -> str:
            """A name without the commas and colons that separate the options."""
            descriptor = os.open(folder, os.O_PATH)
            opened.callback(os.close, descriptor)
            return f"/proc/self/fd/{descriptor}"

        # One lower layer must not lie within another, so the copy gets a mount of its own.
        copy = f"lowerdir={plain(layout.project.store_of(0))}:{point}/empty"
        _mount("overlay", f"{point}/code", "overlay", options=f"{copy},userxattr")
        layers = f"lowerdir={point}/code:{plain(here)},upperdir={plain(layout.upper)}"
        # Without `volatile`, the end of each trial would wait for the whole disk to be synced.
        options = f"{layers},workdir={plain(layout.part('work'))},userxattr,volatile,index=off"
        _mount("overlay", here, "overlay", options=options)


def _links(layout: Layout) -> dict[str, str]:
    """The user's links to code, which have to lead to its copy."""
    return {
        rebased(link, layout.working_directory, ""): layout.reached(target, True)
        for link, target in layout.project.links
        if layout.is_in_project(link)
    }


def _place_in_upper(layout: Layout, name: str, make: Callable[[str], None]) -> None:
    place = os.path.join(layout.upper, name)
    if not os.path.lexists(place):
        os.makedirs(os.path.dirname(place), exist_ok=True)
        make(place)


def _suits_an_overlay(folder: str) -> bool:
    """It would hide the mounts below it, and cannot change what belongs to an unmapped owner."""
    if not os.path.isdir(folder):  # as on a node of a cluster
        return False
    owner = os.stat(folder)
    if os.geteuid() != 0 and (owner.st_uid, owner.st_gid) != (os.geteuid(), os.getegid()):
        return False
    with open("/proc/self/mounts", "rb") as mounts:
        points = [line.split()[1] for line in mounts]
    escaped = re.sub(rb"[ \t\n\\]", lambda match: b"\\%03o" % ord(match[0]), os.fsencode(folder))
    return not any(point.startswith(escaped.rstrip(b"/") + b"/") for point in points)


def _mount_point(layout: Layout) -> str:
    """It has to lie outside the project. Other processes see only an empty folder."""
    name = hashlib.sha256(os.fsencode(layout.directory)).hexdigest()[:16]
    return f"/dev/shm/lightning_hpo-{name}"


def _unshare() -> None:
    try:
        _call("unshare", _CLONE_NEWNS)
    except PermissionError:
        _unshare_as_a_user()
    _mount("none", os.sep, flags=_MS_REC | _MS_SLAVE)  # new mounts come in, and none go out


def _unshare_as_a_user() -> None:
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    # Programs that the trial starts keep the right to mount, which counts only in this namespace.
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    _call("capget", header, sets)
    sets[2] = 1 << _CAP_SYS_ADMIN  # the inheritable set
    _call("capset", header, sets)
    arguments = map(ctypes.c_ulong, (_PR_CAP_AMBIENT_RAISE, _CAP_SYS_ADMIN, 0, 0))
    _call("prctl", _PR_CAP_AMBIENT, *arguments)


def _succeeds_in_a_fork(action: Callable[[], None]) -> bool:
    """Ubuntu lets a process into a user namespace, denies it all rights there, and keeps it in."""
    pid = os.fork()
    if pid == 0:
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    _call("mount", *names, ctypes.c_ulong(flags), os.fsencode(options) or None)


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")

"""One trial's view of the project."""

from __future__ import annotations

import errno
import os
import pickle
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lightning_hpo.compat.interpreter import namespaces_for
from lightning_hpo.compat.saves import before_torch_save
from lightning_hpo.core.errors import FatalConfigError, SweepError
from lightning_hpo.runtime.view import breaches, overlay, own_files, writes
from lightning_hpo.runtime.view.claims import Claims
from lightning_hpo.runtime.view.guard import Guard
from lightning_hpo.runtime.view.imports import importing_from, setting
from lightning_hpo.runtime.view.layout import SCAFFOLD, Layout, ViewState
from lightning_hpo.runtime.view.links import LinkTree
from lightning_hpo.runtime.view.paths import (
    append_paths,
    is_scratch,
    is_within,
    is_within_any,
    read_paths,
    realpath,
    rebased,
)
from lightning_hpo.runtime.view.project import Project, always_shared
from lightning_hpo.runtime.view.sharing import Sharing

_ENTERED_VARIABLE = "LIGHTNING_HPO_IN_VIEW"  # tells a child that it was born in the view
_PROJECT_FILE = "project"
_SECONDS_TO_WAIT_FOR_A_VIEW = 120
_for_ever, _guards = ExitStack(), ExitStack()


class View:
    """The trial reads the project through it, and what it writes there lands in its own folder.

    Args:
        project: The project and its copy.
        directory: The trial's folder.
        in_caller: Whether the trial runs in the caller's process, which must keep its mounts.
    """

    def __init__(self, project: Project, directory: Path, in_caller: bool = False) -> None:
        self._layout = Layout(project, realpath(directory))
        self._in_caller = in_caller
        self.is_sealed = False  # whether writes that would outlast the trial's folder are refused
        self._is_overlay = False
        self._shared: list[str] = []
        self._tree = LinkTree(self._layout, self._shared)
        self._sharing = Sharing(self._layout, self._tree, self._shared, False)
        self.claims = Claims(self._layout)

    @property
    def tree(self) -> str:
        """What stands before a real path where that is reached through the view's links."""
        return self._layout.tree

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Make the view, and put this process in it."""
        with ExitStack() as undo:
            undo.callback(os.chdir, os.getcwd())
            self._make()
            self._move_in(undo, is_fresh=not self._in_caller)
            self._guard(undo)
            yield

    def join(self) -> None:
        """Put a further process of the trial in the view, for as long as it lives."""
        state = self._wait_for_state()
        self._use(state.is_overlay)
        if os.environ.get(_ENTERED_VARIABLE) != self._layout.directory:
            if state.is_overlay:
                overlay.join(state.pid)
            self._move_in(_for_ever, is_fresh=False)
        self._sharing.take_over()
        _guards.close()  # those of `join_from_the_start`
        self._guard(_guards)

    def path(self, word: str) -> str:
        """A word of the command, with the script or config that it names taken from the view."""
        option, equals, name = word.rpartition("=")
        layout = self._layout
        real = realpath(os.path.join(layout.working_directory, name))
        stays_inside = not os.path.isabs(name) and os.pardir not in name.split(os.sep)
        if stays_inside or not os.path.exists(layout.project.stored(real) or ""):
            return word
        if os.path.isdir(real) and not os.listdir(str(layout.project.stored(real))):
            return word
        return option + equals + layout.reached(real, self._is_overlay)

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """New files that are written meanwhile join the project, where all trials find them."""
        earlier, self.claims.is_suspended = self.claims.is_suspended, True
        try:
            with self._sharing.publishing():
                yield
        finally:
            self.claims.is_suspended = earlier

    def share(self, path: str | os.PathLike[str]) -> None:
        """Let all trials read and write a file or folder, which need not exist yet."""
        real = realpath(path)
        if is_within(real, self._layout.tree):
            real = self._layout.original(real)
        if not is_within(self._layout.working_directory, real):
            with writes.unreported():
                self._sharing.add(real)

    def is_own(self, path: str | os.PathLike[str]) -> bool:
        """Whether a path leads to a file that this trial has written."""
        real, layout = realpath(path), self._layout
        if self._is_overlay and layout.is_in_project(real):
            return os.path.lexists(rebased(real, layout.working_directory, layout.upper))
        if is_within(real, layout.directory) or is_within_any(real, self.claims.outputs()):
            return True
        return self.claims.owner_of(real) == os.path.basename(layout.directory)

    def is_private(self, path: str | os.PathLike[str]) -> bool:
        """Whether what is written to a path stays with this trial."""
        real, layout = realpath(path), self._layout
        if is_within(real, layout.directory):
            return True
        through_view = self._is_overlay or is_within(os.path.abspath(path), layout.tree)
        return through_view and self._tree.is_guarded(real)

    def is_shared(self, path: str | os.PathLike[str]) -> bool:
        """Whether all trials write to a path on purpose."""
        real, root = realpath(path), overlay.underneath(self._layout, os.sep)
        return is_within(real, root) or is_within_any(real, self._layout.project.shared_paths)

    def verify(self) -> None:
        """Call this before `close`.

        Raises:
            FatalConfigError: The trial has changed the user's files, or was kept from doing so.
        """
        layout, state = self._layout, self._layout.read_state()
        if state is None:
            return
        for problem in read_paths(layout.refusals_list):
            raise FatalConfigError(problem)
        with writes.unreported():
            tree = LinkTree(layout, read_paths(layout.shared_list))
            is_exposed = not state.is_overlay
            changed = breaches.written_through(layout, tree, self.claims) if is_exposed else []
            edited = [] if layout.project.is_whole else breaches.edited_modules(layout)
        if changed:
            raise FatalConfigError(
                f"{self._names(changed)} changed while a trial was using it. This system has no "
                "overlay mounts, so only writes from Python are kept apart from your files. Have "
                "other programs write to a new name or under current_trial().folder. If the "
                "change was meant, add the path to shared_paths."
            )
        if edited:
            raise FatalConfigError(
                f"{self._names(edited)} changed during the sweep, and the project was too large "
                "to be copied whole. Start the sweep in the project's own folder."
            )

    def close(self) -> list[str]:
        """Once the trial's processes are dead, leave only its own files in its folder.

        Returns:
            The large files that another trial has written too, which `shared_paths` would spare.
        """
        with writes.unreported():
            own_files.put_away(self._layout)
            return own_files.repeated(self._layout)

    def files(self) -> dict[str, str]:
        """Where the files of the trial's folder are now, by the names that `close` gives them."""
        return own_files.current_files(self._layout, self._is_overlay)

    def empty(self) -> None:
        """Remove all that the trial's code has written, so that it can train again."""
        own_files.put_away(self._layout)
        self.claims.remove_outputs()
        own_files.empty(self._layout)

    def _make(self) -> None:
        layout = self._layout
        own_files.put_away(layout)
        own_files.restore(layout)
        append_paths(layout.origin_list, [layout.working_directory])
        hidden = layout.project.added_modules()
        self._use(not self._in_caller and overlay.mount(layout, hidden))
        if not self._is_overlay:
            os.makedirs(os.path.dirname(layout.home), exist_ok=True)
            os.rename(layout.upper, layout.home)
        shared = [*layout.project.shared_paths, *always_shared(layout.working_directory)]
        LinkTree(layout, shared).build(self._is_overlay, hidden)
        for path in sorted(shared):
            self._sharing.add(path)
        Path(layout.scaffold, _PROJECT_FILE).write_bytes(pickle.dumps(layout.project))
        layout.write_state(ViewState(os.getpid(), self._is_overlay))

    def _use(self, is_overlay: bool) -> None:
        self._is_overlay = is_overlay
        self._shared.clear()
        self._sharing = Sharing(self._layout, self._tree, self._shared, is_overlay)

    def _move_in(self, undo: ExitStack, is_fresh: bool) -> None:
        layout = self._layout
        undo.enter_context(importing_from(layout, self._is_overlay, is_fresh))
        os.chdir(layout.reached(layout.working_directory, self._is_overlay))
        undo.enter_context(setting(os.environ, "PWD", os.getcwd()))
        undo.enter_context(setting(os.environ, _ENTERED_VARIABLE, layout.directory))

    def _guard(self, undo: ExitStack) -> None:
        guard = Guard(self._layout, self._tree, self.claims)

        def before(name: str, access: writes.Access) -> None:
            if self.is_sealed and self._would_last(name, access):
                raise PermissionError(errno.EACCES, "A scout leaves no files", name)
            self._sharing.before(name, access)
            if not self._is_overlay:
                guard.before(name, access)

        undo.enter_context(writes.reported_to(before))
        if self._is_overlay:
            for name in ("rename", "replace"):
                moving = overlay.moving_across_mounts(getattr(os, name))
                for namespace in namespaces_for(os):
                    undo.enter_context(setting(namespace, name, moving))
        else:
            resolve = guard.staying_in_view(os.path.realpath)
            for namespace in namespaces_for(os.path):
                undo.enter_context(setting(namespace, "realpath", resolve))
        undo.enter_context(before_torch_save(lambda f: writes.announce(f, writes.Access.REPLACE)))

    def _would_last(self, name: str, access: writes.Access) -> bool:
        is_harmless = access in (writes.Access.WALK, writes.Access.MAKE_FOLDER)
        if is_harmless or name.endswith(".lock") or "__pycache__" in name or self.is_private(name):
            return False
        real = realpath(name)
        if is_within(real, str(self._layout.project.copy.parent)):  # the sweep's own folder
            return False
        return self.is_shared(name) or not is_scratch(real)

    def _wait_for_state(self) -> ViewState:
        deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_A_VIEW
        while time.monotonic() < deadline:
            state = self._layout.read_state()
            if state is not None:
                return state
            time.sleep(0.002)
        raise SweepError(f"The first process of {self._layout.directory} never made its view.")

    def _names(self, paths: list[str]) -> str:
        first = os.path.relpath(paths[0], self._layout.working_directory)
        return first if len(paths) == 1 else f"{first} (and {len(paths) - 1} more)"


def join_from_the_start() -> None:
    """Guard a Python that a trial's shell script starts, before any of its code has run."""
    directory = os.environ.get(_ENTERED_VARIABLE)
    if directory is not None:
        project = pickle.loads(Path(directory, SCAFFOLD, _PROJECT_FILE).read_bytes())
        View(project, Path(directory)).join()

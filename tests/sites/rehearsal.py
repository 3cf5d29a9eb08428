"""Whole jobs in one process: each command runs in a thread, and a mailbox in memory stands in for FLARE.

Everything above `sites/cell.py` is the real code: keys, consent, policy, masks, logs and ledgers.
"""

import io
import secrets
import sys
import threading
import traceback
from contextlib import contextmanager
from unittest.mock import patch

from afed_lightning.cli import main
from afed_lightning.federation.wire import from_bytes
from afed_lightning.sites.keys import COORDINATOR
from afed_lightning.sites.roster import identity
from tests.sites.consortium import THREE, Offices, Running

_STREAMS = ("stdin", "stdout", "stderr")
_SPEAKER = threading.local()


class Killed(BaseException):
    """Ends a command's thread. Nothing that it sends from then on arrives."""


class Rehearsal(Offices):
    """`on_send(recipient, message)` is called on the coordinator's thread, before each message that it sends."""

    def __init__(self, folder, sites=THREE, sizes=(400, 300, 260, 200)):
        super().__init__(folder, sites, sizes)
        self.on_send = lambda site, message: None
        #: By peer: its site or the coordinator, what receives its messages, and its command.
        self._cells, self._commands = {}, []
        self.callback(_OfThread.remove)
        for module in ("member", "transport"):
            self.enter_context(patch(f"afed_lightning.sites.{module}.open_cell", self._open_cell))
        self.enter_context(patch("afed_lightning.sites.member.diagnose", lambda *_: None))
        self.callback(lambda: self.stop(*self._commands))

    def afed(self, *arguments, typed=None):
        _OfThread.install()
        self._commands.append(command := _Running(_Command([*map(str, arguments)], typed)))
        command.process.start()
        return command

    def kill(self, name):
        """Cut off a site, or the coordinator, without a last word."""
        for site, _, command in list(self._cells.values()):
            if site == name:
                self._cut_off(command)

    def stop(self, *running):
        """The same for these commands, whose end it waits for."""
        for command in running:
            self._cut_off(command.process)
        for command in running:
            command.status()

    def _cut_off(self, command):
        def interrupt(*_):
            raise Killed

        command.killed = True
        for peer, (site, receive, holder) in list(self._cells.items()):
            if holder is command:
                self._disconnect(peer)
                if site == COORDINATOR:
                    command.receiver.interrupt = command.receiver._wait = interrupt
                else:
                    receive(COORDINATOR, b"no message")
        if command is threading.current_thread():
            raise Killed

    @contextmanager
    def _open_cell(self, address, roster, certificate, key, receive):
        site, command = roster.site_of(certificate.public_key()) or COORDINATOR, threading.current_thread()
        name = site if site == COORDINATOR else f"{identity(certificate.public_key())}_{secrets.token_hex(8)}"

        def send(peer, content):
            if name == COORDINATOR and peer in self._cells and not command.killed:
                self.on_send(self._cells[peer][0], from_bytes(content))
            if command.killed and command is threading.current_thread():
                raise Killed
            if cell := self._cells.get(peer):
                cell[1](name, content)

        def receive_as_command(peer, content):
            # The hub speaks on whichever thread delivers a message, and those lines are the coordinator's.
            before, _SPEAKER.command = getattr(_SPEAKER, "command", None), command
            try:
                receive(peer, content)
            finally:
                _SPEAKER.command = before

        if command.killed:
            raise Killed
        command.receiver = getattr(receive, "__self__", None)
        self._cells[name] = site, receive_as_command, command
        try:
            yield send
        finally:
            self._disconnect(name)

    def _disconnect(self, name):
        if self._cells.pop(name, None):
            for peer, (_, receive, _) in list(self._cells.items()):
                if COORDINATOR in (name, peer):
                    receive(name, None)


class _Command(threading.Thread):
    def __init__(self, arguments, typed):
        super().__init__(daemon=True)
        self.arguments, self.killed, self.exitcode = arguments, False, None
        self.stdin, self.stdout = io.StringIO(typed), io.StringIO()
        self.stderr = self.stdout

    def run(self):
        try:
            self.exitcode = main(self.arguments)
        except Killed:
            self.exitcode = -9
        except BaseException:
            traceback.print_exc()
            self.exitcode = 70


class _Running(Running):
    def __init__(self, command):
        self.process = command

    @property
    def output(self):
        return self.process.stdout.getvalue()


class _OfThread:
    """A standard stream, of which each command has its own."""

    def __init__(self, usual, name):
        self._usual, self._name = usual, name

    @classmethod
    def install(cls):
        """This is done for each command, since pytest swaps the streams between a fixture and its test."""
        for name in _STREAMS:
            if not isinstance(getattr(sys, name), cls):
                setattr(sys, name, cls(getattr(sys, name), name))

    @classmethod
    def remove(cls):
        for name in _STREAMS:
            if isinstance(stream := getattr(sys, name), cls):
                setattr(sys, name, stream._usual)

    def __getattr__(self, attribute):
        command = getattr(_SPEAKER, "command", None) or threading.current_thread()
        return getattr(getattr(command, self._name, self._usual), attribute)

"""Validates MQTT commands, rejects repeated ones, and publishes the replies."""

import logging
from collections.abc import Callable

from tracksense.messages.commands import Command, Reply, extract_command_id, parse_command
from tracksense.recorder.run_actions import ReplyToCommand
from tracksense.recorder.run_events import CommandRequest
from tracksense.storage.fallback_outbox import FallbackOutbox
from tracksense.transport.mqtt_connection import MessageReceived
from tracksense.transport.publisher import Publisher

log = logging.getLogger(__name__)


class CommandHandler:
    """Executes `resend` itself, and passes every other command to `submit`, in order of arrival."""

    def __init__(
        self, outbox: FallbackOutbox, publisher: Publisher, submit: Callable[[CommandRequest], None]
    ) -> None:
        self._outbox = outbox
        self._publisher = publisher
        self._submit = submit

    def handle_message(self, message: MessageReceived) -> None:
        try:
            command = parse_command(message.payload)
        except ValueError as error:
            self._publish_reply(extract_command_id(message.payload), str(error))
            return
        if message.retained:
            self._publish_reply(command.id, "a retained command is never executed; publish it without retain")
        elif command.id is None:
            self._execute_command(command)
        elif self._outbox.has_command(str(command.id)):
            self._publish_reply(command.id, "a command with this id was already received; use a new id")
        else:
            self._outbox.record_command(str(command.id), is_executed=False)
            self._execute_command(command)

    def handle_reply(self, reply: ReplyToCommand) -> None:
        command = reply.request.command
        if command.id is not None:
            self._outbox.record_command(str(command.id), is_executed=True)
        if reply.request.needs_reply:
            self._publish_reply(command.id, reply.rejection_reason, reply.run_id)
        elif reply.rejection_reason:
            log.warning("the %s signal was ignored: %s", command.action, reply.rejection_reason)

    def _execute_command(self, command: Command) -> None:
        request = CommandRequest(command, needs_reply=True)
        if command.action == "resend":
            count = self._outbox.requeue(command.topic, command.from_sequence, command.run_id)
            self.handle_reply(
                ReplyToCommand(request, command.run_id, None if count else "no such message is kept")
            )
        else:
            self._submit(request)

    def _publish_reply(
        self, command_id: str | int | None, rejection_reason: str | None, run_id: str | None = None
    ) -> None:
        if rejection_reason:
            log.warning("a command was rejected: %r", rejection_reason)
        reply = Reply(
            recorder=self._publisher.recorder,
            id=command_id,
            done=not rejection_reason,
            reason=rejection_reason,
            run_id=run_id,
        )
        self._publisher.publish_transient(reply)

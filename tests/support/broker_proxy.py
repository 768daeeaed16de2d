"""A loopback proxy in front of a real broker, for behavior that mosquitto cannot be configured to have."""

import socket
import struct
import threading
from contextlib import suppress

PUBLISH_TYPE = 3
FORWARD, DROP, RESET = "forward", "drop", "reset"


def read_packet(stream):
    """Return the next MQTT packet as (fixed header, rest), or None at the end of the stream."""
    header, length = stream.read(1), 0
    for shift in range(0, 28, 7):
        if not (byte := stream.read(1)):
            return None
        header, length = header + byte, length | (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
    return header, stream.read(length)


def create_disconnect(reason_code):
    return lambda message_id: bytes([0xE0, 2, reason_code, 0])


def create_puback(reason_code):
    return lambda message_id: bytes([0x40, 4, *message_id, reason_code, 0])


class BrokerProxy:
    """Calls `choose_action(last topic level)` for each QoS 1 PUBLISH of a client.

    An action is `FORWARD`, `DROP`, `RESET`, or an answer from `create_disconnect` or `create_puback`.
    """

    def __init__(self, broker_port, choose_action=lambda topic: FORWARD):
        self.topics = []  # of every PUBLISH received
        self._broker_port, self._choose_action = broker_port, choose_action
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept_clients, daemon=True).start()

    def _accept_clients(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                broker = socket.create_connection(("127.0.0.1", self._broker_port))
                threading.Thread(target=self._forward_to_broker, args=(client, broker), daemon=True).start()
                threading.Thread(target=self._forward_to_client, args=(client, broker), daemon=True).start()

    def _forward_to_broker(self, client, broker):
        with suppress(OSError), client, broker, client.makefile("rb") as stream:
            while packet := read_packet(stream):
                (header, body), action = packet, FORWARD
                if header[0] >> 4 == PUBLISH_TYPE:
                    topic_end = 2 + int.from_bytes(body[:2])
                    self.topics.append(body[2:topic_end].decode().rpartition("/")[2])
                    action = self._choose_action(self.topics[-1])
                if action == FORWARD:
                    broker.sendall(header + body)
                elif action == RESET:
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    break
                elif action != DROP:
                    client.sendall(action(body[topic_end : topic_end + 2]))
            broker.shutdown(socket.SHUT_RDWR)

    def _forward_to_client(self, client, broker):
        with suppress(OSError):
            while received := broker.recv(65536):
                client.sendall(received)
            client.shutdown(socket.SHUT_RD)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

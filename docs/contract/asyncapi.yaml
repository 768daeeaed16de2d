asyncapi: 3.0.0
info:
  title: tracksense recorder
  version: "1"
  description: >-
    The topics of one recorder, as it sees them. Within schema 1, fields, topics and codes may be
    added, but none is removed or changes its meaning.
defaultContentType: application/json

servers:
  plant:
    host: broker.example.com:8883
    protocol: secure-mqtt
    protocolVersion: "5"

channels:
  segments:
    address: "{prefix}/{recorder}/segments"
    summary: The road surfaces of one run
    parameters:
      prefix: { $ref: "#/components/parameters/prefix" }
      recorder: { $ref: "#/components/parameters/recorder" }
    messages:
      segments:
        payload: { $ref: "./segments.schema.json" }
  locks:
    address: "{prefix}/{recorder}/locks"
    summary: The verdict on each connector of one cycle
    parameters:
      prefix: { $ref: "#/components/parameters/prefix" }
      recorder: { $ref: "#/components/parameters/recorder" }
    messages:
      locks:
        payload: { $ref: "./locks.schema.json" }
  missed:
    address: "{prefix}/{recorder}/missed"
    summary: An accepted VIN that no result will carry
    parameters:
      prefix: { $ref: "#/components/parameters/prefix" }
      recorder: { $ref: "#/components/parameters/recorder" }
    messages:
      missed:
        payload: { $ref: "./missed.schema.json" }
  recording:
    address: "{prefix}/{recorder}/recording"
    summary: A run's audio was uploaded to a URL, or is lost
    parameters:
      prefix: { $ref: "#/components/parameters/prefix" }
      recorder: { $ref: "#/components/parameters/recorder" }
    messages:
      recording:
        payload: { $ref: "./recording.schema.json" }
  status:
    address: "{prefix}/{recorder}/status"
    summary: The recorder's state
    parameters:
      prefix: { $ref: "#/components/parameters/prefix" }
      recorder: { $ref: "#/components/parameters/recorder" }
    messages:
      status:
        payload: { $ref: "./status.schema.json" }
  command:
    address: "{prefix}/{recorder}/command"
    summary: Start, stop or cancel a run, name a vehicle, or resend messages
    parameters:
      prefix: { $ref: "#/components/parameters/prefix" }
      recorder: { $ref: "#/components/parameters/recorder" }
    messages:
      command:
        payload: { $ref: "./command.schema.json" }
  reply:
    address: "{prefix}/{recorder}/reply"
    summary: Whether a command was executed
    parameters:
      prefix: { $ref: "#/components/parameters/prefix" }
      recorder: { $ref: "#/components/parameters/recorder" }
    messages:
      reply:
        payload: { $ref: "./reply.schema.json" }

operations:
  sendSegments:
    action: send
    description: At least once and in order. A repeat has the same stream_id, sequence and bytes.
    channel: { $ref: "#/channels/segments" }
    bindings:
      mqtt: { qos: 1, retain: false }
  sendLocks:
    action: send
    description: At least once and in order. A repeat has the same stream_id, sequence and bytes.
    channel: { $ref: "#/channels/locks" }
    bindings:
      mqtt: { qos: 1, retain: false }
  sendMissed:
    action: send
    description: Once for each accepted VIN that gets no result. Numbered and repeated like results.
    channel: { $ref: "#/channels/missed" }
    bindings:
      mqtt: { qos: 1, retain: false }
  sendRecording:
    action: send
    description: Only when upload is on. Numbered and repeated like results.
    channel: { $ref: "#/channels/recording" }
    bindings:
      mqtt: { qos: 1, retain: false }
  sendStatus:
    action: send
    description: On each change and once a minute. The broker sets it to lost when the connection is lost.
    channel: { $ref: "#/channels/status" }
    bindings:
      mqtt: { qos: 1, retain: true }
  receiveCommand:
    action: receive
    description: At most 4096 bytes. A retained command is rejected; one sent while the recorder is offline is never executed.
    channel: { $ref: "#/channels/command" }
    bindings:
      mqtt: { qos: 1, retain: false }
    reply:
      channel: { $ref: "#/channels/reply" }
  sendReply:
    action: send
    description: Once a command, and not kept while the recorder is offline.
    channel: { $ref: "#/channels/reply" }
    bindings:
      mqtt: { qos: 1, retain: false }

components:
  parameters:
    prefix:
      description: mqtt.topic_prefix. It may have several levels.
    recorder:
      description: recorder.id

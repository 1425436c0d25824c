//! A storage engine for message persistence: durable queues and topics.

//! The broker's announcements, on ActiveMQ's advisory topics. None is built unless someone listens.

use std::sync::Arc;

use serde_json::{Value, json};
use stowlog::{Message, MessageId};

use super::client::ClientInfo;
use super::inbound::{Inbound, RECIPIENT_HEADER};
use super::registry::{Destination, Registry};
use crate::address::ADVISORY_PREFIX;
use crate::{Address, Kind};

/// Something that happened to a destination.
pub enum Advisory<'a> {
    Destination { exists: bool },
    Consumer { client: &'a ClientInfo, started: bool, count: usize },
    Producer { client: &'a ClientInfo, started: bool, count: usize },
    Expired(MessageId),
    DeadLettered(MessageId, &'a str),
    NoConsumer,
}

impl Advisory<'_> {
    fn topic(&self, about: &Address) -> Address {
        let kind = if about.kind == Kind::Queue { "Queue" } else { "Topic" };
        let event = match self {
            Advisory::Destination { .. } => {
                return topic(&format!("{}{kind}", if about.is_temporary() { "Temp" } else { "" }));
            }
            Advisory::Consumer { .. } => "Consumer",
            Advisory::Producer { .. } => "Producer",
            Advisory::Expired(_) => "Expired",
            Advisory::DeadLettered(..) => "MessageDLQd",
            Advisory::NoConsumer => "NoConsumer",
        };
        topic(&format!("{event}.{kind}.{}", about.name))
    }

    /// No advisory quotes a message, since its readers may have no right to the destination.
    fn message(&self, about: &Address) -> Message {
        let destination = about.to_string();
        let counted = |info, header, client: &ClientInfo, started, count: usize| {
            let fields = json!({ "destination": destination, "connectionId": client.connection_id });
            message(if started { info } else { "RemoveInfo" }, fields).with_header(header, &count.to_string())
        };
        let of_message = |id: MessageId, reason: &str| {
            let fields = json!({ "destination": destination, "messageId": id.to_string(), "reason": reason });
            // The misspelling is ActiveMQ's, and its clients look for it.
            message("MessageInfo", fields).with_header("orignalMessageId", &id.to_string())
        };
        match *self {
            Advisory::Destination { exists } => message(
                "DestinationInfo",
                json!({ "destination": destination, "operationType": u8::from(!exists) }),
            ),
            Advisory::Consumer { client, started, count } => {
                counted("ConsumerInfo", "consumerCount", client, started, count)
            }
            Advisory::Producer { client, started, count } => {
                counted("ProducerInfo", "producerCount", client, started, count)
            }
            Advisory::Expired(id) => of_message(id, "expired"),
            Advisory::DeadLettered(id, reason) => of_message(id, reason),
            Advisory::NoConsumer => message("MessageInfo", json!({ "destination": destination })),
        }
    }
}

pub fn publish(registry: &Registry, about: &Address, advisory: Advisory) {
    send(registry, &advisory.topic(about), || advisory.message(about));
}

pub fn publish_connection(registry: &Registry, client: &ClientInfo, started: bool) {
    if registry.has_advisory_topics() {
        send(registry, &topic("Connection"), || connection_message(client, started));
    }
}

/// Tells one new subscriber of the connections, destinations and consumers that there already are.
pub fn replay(
    registry: &Registry,
    clients: &[Arc<ClientInfo>],
    listener: &Destination,
    subscription_key: u64,
) {
    let recipient = subscription_key.to_string();
    let notify = |topic: Address, message: &dyn Fn() -> Message| {
        if listener.address.covers(&topic) {
            let message = message().with_header(RECIPIENT_HEADER, &recipient);
            listener.stored().send(Inbound::from(message).copy_for(listener, &topic)).detach();
        }
    };
    for client in clients {
        notify(topic("Connection"), &|| connection_message(client, true));
    }
    for target in registry.destinations().iter().filter(|target| target.address.is_announced()) {
        let advise = |advisory: Advisory| {
            notify(advisory.topic(&target.address), &|| advisory.message(&target.address))
        };
        advise(Advisory::Destination { exists: true });
        let consumers = target.consumers.lock();
        for client in consumers.values() {
            advise(Advisory::Consumer { client, started: true, count: consumers.len() });
        }
    }
}

fn connection_message(client: &ClientInfo, started: bool) -> Message {
    let ClientInfo { connection_id, client_id, user, .. } = client;
    let fields = json!({ "connectionId": connection_id, "clientId": client_id, "userName": user });
    message(if started { "ConnectionInfo" } else { "RemoveInfo" }, fields)
}

fn topic(name: &str) -> Address {
    Address::new(Kind::Topic, format!("{ADVISORY_PREFIX}{name}"))
}

fn message(info: &str, fields: Value) -> Message {
    Message::from(json!({ info: fields }).to_string())
        .with_persistence(false)
        .with_header("type", "Advisory")
        .with_header("content-type", "application/json")
        .with_header("originBrokerName", "stowlog")
}

fn send(registry: &Registry, topic: &Address, message: impl Fn() -> Message) {
    // A topic with a wildcard in its name is among its own copy targets already.
    let exact = registry.find(topic).filter(|_| !topic.is_pattern());
    for target in registry.copy_targets(topic).into_iter().chain(exact) {
        target.stored().send(Inbound::from(message()).copy_for(&target, topic)).detach();
    }
}

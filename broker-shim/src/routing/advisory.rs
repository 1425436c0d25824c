//! The broker's announcements, on ActiveMQ's advisory topics. None is built unless someone listens.

use serde_json::{Value, json};
use stowlog::{Message, MessageId};

use super::registry::{Place, Places, Registry};
use super::writes::detach;
use super::{Hub, Letter, RECIPIENT_HEADER};
use crate::address::ADVISORY_PREFIX;
use crate::{Address, Kind};

/// Who a session is, as advisories tell it.
pub struct Visitor {
    pub connection_id: String,
    pub client_id: Option<String>,
    pub user: Option<String>,
}

impl Visitor {
    /// What no two sessions may share.
    pub fn unique_name(&self) -> &str {
        self.client_id.as_deref().unwrap_or(&self.connection_id)
    }
}

/// Something that happened to a destination.
pub enum Advisory<'a> {
    Destination { exists: bool },
    Consumer { visitor: &'a Visitor, started: bool, count: usize },
    Producer { visitor: &'a Visitor, started: bool, count: usize },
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
        let counted = |info, header, visitor: &Visitor, started, count: usize| {
            let fields = json!({ "destination": destination, "connectionId": visitor.connection_id });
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
            Advisory::Consumer { visitor, started, count } => {
                counted("ConsumerInfo", "consumerCount", visitor, started, count)
            }
            Advisory::Producer { visitor, started, count } => {
                counted("ProducerInfo", "producerCount", visitor, started, count)
            }
            Advisory::Expired(id) => of_message(id, "expired"),
            Advisory::DeadLettered(id, reason) => of_message(id, reason),
            Advisory::NoConsumer => message("MessageInfo", json!({ "destination": destination })),
        }
    }

    pub fn is_heard(&self, registry: &Registry, about: &Address) -> bool {
        registry.has_advisory_topics() && !listeners(registry, &self.topic(about)).is_empty()
    }
}

pub fn publish(registry: &Registry, about: &Address, advisory: Advisory) {
    send(registry, &advisory.topic(about), || advisory.message(about));
}

pub fn publish_connection(registry: &Registry, visitor: &Visitor, started: bool) {
    if registry.has_advisory_topics() {
        send(registry, &topic("Connection"), || connection_message(visitor, started));
    }
}

/// Tells one new subscriber of the connections, destinations and consumers that there already are.
pub fn replay(hub: &Hub, listener: &Place, subscription_key: u64) {
    let recipient = subscription_key.to_string();
    let tell = |topic: Address, message: &dyn Fn() -> Message| {
        if listener.address.covers(&topic) {
            let message = message().with_header(RECIPIENT_HEADER, &recipient);
            detach(listener.destination().send(Letter::from(message).copy_for(listener, &topic)));
        }
    };
    for visitor in hub.visitors.lock().values() {
        tell(topic("Connection"), &|| connection_message(visitor, true));
    }
    for place in hub.registry.places().iter().filter(|place| place.address.is_announced()) {
        let advise =
            |advisory: Advisory| tell(advisory.topic(&place.address), &|| advisory.message(&place.address));
        advise(Advisory::Destination { exists: true });
        let consumers = place.consumers.lock();
        for visitor in consumers.iter() {
            advise(Advisory::Consumer { visitor, started: true, count: consumers.len() });
        }
    }
}

fn connection_message(visitor: &Visitor, started: bool) -> Message {
    let Visitor { connection_id, client_id, user } = visitor;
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

/// An advisory about a wildcard subscription has the wildcard in its own name.
fn listeners(registry: &Registry, topic: &Address) -> Places {
    let mut places = registry.copiers(topic);
    places.extend(registry.find(topic).filter(|_| !topic.is_pattern()));
    places
}

fn send(registry: &Registry, topic: &Address, message: impl Fn() -> Message) {
    for place in listeners(registry, topic) {
        detach(place.destination().send(Letter::from(message()).copy_for(&place, topic)));
    }
}

//! Routing and dispatch, with no knowledge of any wire format. A front end opens a [`Session`] for
//! each connection, passes it requests, and polls it for finished writes and for deliveries.
//!
//! A store's waker only ever locks an inbox, and nothing calls the store with an inbox locked.

mod advisory;
pub(crate) mod cron;
mod dispatch;
mod durable;
mod feed;
mod groups;
mod hub;
mod inbox;
mod letter;
mod refusal;
mod registry;
mod relay;
mod rota;
mod sender;
mod session;
mod subscription;
mod subscriptions;
mod temporaries;
mod transactions;
mod writes;

pub(crate) use durable::DurableName;
pub(crate) use hub::Hub;
pub(crate) use letter::Letter;
pub(crate) use refusal::Refusal;
pub(crate) use registry::{Place, Stored};
pub(crate) use session::Session;
pub(crate) use subscription::{AckMode, Outcome, Request};
pub(crate) use subscriptions::{Handle, Outgoing, Parcel};
pub(crate) use temporaries::Temporaries;

/// On a copy for a wildcard or a virtual topic's queue: the topic that it was sent to.
pub(crate) const TOPIC_HEADER: &str = "stowlog.private.topic";
/// The connection that sent a message, if it has asked not to hear itself.
const SENDER_HEADER: &str = "stowlog.private.sender";
/// The key of the only subscription that an advisory is for.
const RECIPIENT_HEADER: &str = "stowlog.private.recipient";

//! The way from the store to a subscribed client, and back for its acknowledgements.
//!
//! The store's wakers lock only an inbox, and nothing calls the store with an inbox locked.

mod dispatch;
mod durable;
mod feed;
mod groups;
mod inbox;
mod owner;
mod round_robin;
mod subscription;
mod subscriptions;

pub use dispatch::Dispatchers;
pub use durable::{Durable, DurableName, TopicsByName};
pub use owner::Owner;
pub use subscription::{AckMode, Request, Unacked};
pub use subscriptions::{Outbound, SubscriptionEvent, SubscriptionRef, Subscriptions};

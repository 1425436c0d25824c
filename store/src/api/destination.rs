use std::ops::Deref;

use stowlog_journal::Class;

use crate::format::message::Outgoing;
use crate::state::Op;
use crate::types::id::DestinationId;
use crate::types::limits::check_name;
use crate::{Address, Completion, Message, Policy, Result, Sent, Store};

/// What a [`Queue`](crate::Queue) and a [`Topic`](crate::Topic) have in common: it can be sent to.
#[derive(Clone)]
pub struct Destination {
    pub(crate) store: Store,
    pub(crate) id: DestinationId,
    address: Address,
}

impl Destination {
    pub(crate) fn new(store: &Store, id: DestinationId, address: Address) -> Self {
        Self { store: store.clone(), id, address }
    }

    /// Appends a message. Consumers see it, and the completion resolves, once it is durable.
    pub fn send(&self, message: impl Into<Message>) -> Completion<Sent> {
        self.send_message(message.into())
    }

    fn send_message(&self, message: Message) -> Completion<Sent> {
        let (core, id) = (&self.store.running, self.id);
        match message.stamped(core.runtime.unix_ms()).map(|message| Outgoing::new(message, None)) {
            Ok(outgoing) => {
                core.submit(Some(outgoing.message.size()), move |sequencer| sequencer.send_one(id, &outgoing))
            }
            Err(error) => Completion::refused(error),
        }
    }

    /// Its limits, and how it treats rejected and expired messages.
    pub fn policy(&self) -> Result<Policy> {
        self.store.running.with(|inner| Ok(inner.state.destination(self.id)?.policy().clone()))
    }

    /// Replaces the policy. Setting the same one again writes nothing.
    pub fn set_policy(&self, policy: Policy) -> Completion<()> {
        if let Err(error) = check_name(&policy.dead_letter_queue) {
            return Completion::refused(error);
        }
        let id = self.id;
        self.store.running.submit(None, move |sequencer| {
            match *sequencer.state.destination(id)?.policy() == policy {
                true => Ok(()),
                false => {
                    sequencer.write(Class::Release, &Op::Configure { id, policy: Box::new(policy.clone()) })
                }
            }
        })
    }

    /// Deletes it, with its messages and subscriptions. That writes a few bytes, whatever its depth. Wait for
    /// it before opening the name again.
    pub fn delete(&self) -> Completion<()> {
        let id = self.id;
        self.store.running.submit(None, move |sequencer| {
            sequencer.state.destination(id)?;
            sequencer.write(Class::Release, &Op::Destroy { id })
        })
    }
}

impl Deref for Destination {
    type Target = Address;

    fn deref(&self) -> &Address {
        &self.address
    }
}

impl std::fmt::Debug for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(&self.address, f)
    }
}

//! Reads the destinations that a client names, and keeps the temporary ones that it owns.

use std::collections::HashMap;

use super::hub::Hub;
use crate::address::TEMPORARY_PREFIX;
use crate::routing::error::{Result, check_limit};
use crate::{Address, Kind};

/// The most names in a composite destination.
const MAX_PARTS: usize = 100;
const MAX_LOCAL_NAME_BYTES: usize = 512;

/// A client calls its temporary destination `/temp-queue/NAME`. Others know it by a name that cannot
/// be guessed, so being told that name is what gives them the right to send to it.
#[derive(Default)]
pub struct Temporaries {
    by_local_name: HashMap<String, Address>,
    /// By the printed address.
    local_names: HashMap<String, String>,
}

impl Temporaries {
    /// The distinct addresses in a comma-separated list. Options after a `?` are not part of it.
    pub fn parse(&mut self, hub: &Hub, text: &str) -> Result<Vec<Address>> {
        let mut addresses = Vec::with_capacity(1);
        let names = text.split_once('?').map_or(text, |(names, _options)| names);
        for (count, name) in names.split(',').enumerate() {
            check_limit(count, MAX_PARTS, "names in a composite destination")?;
            let address = match self.own(hub, name)? {
                Some(address) => address.clone(),
                None => name.parse()?,
            };
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        Ok(addresses)
    }

    /// The address behind a local name, which is created on first use. `None` for any other name.
    pub fn own(&mut self, hub: &Hub, name: &str) -> Result<Option<&Address>> {
        let name = name.trim();
        let prefixes = [("/temp-queue/", Kind::Queue), ("/temp-topic/", Kind::Topic)];
        let Some((_, kind)) = prefixes.into_iter().find(|(prefix, _)| name.starts_with(prefix)) else {
            return Ok(None);
        };
        if !self.by_local_name.contains_key(name) {
            check_limit(name.len(), MAX_LOCAL_NAME_BYTES, "bytes in a name")?;
            let what = "temporary destinations on a connection";
            check_limit(self.by_local_name.len(), hub.limits().subscriptions, what)?;
            let address = Address::new(kind, format!("{TEMPORARY_PREFIX}{}", uuid::Uuid::new_v4().simple()));
            self.local_names.insert(hub.open(&address)?.label.clone(), name.into());
            self.by_local_name.insert(name.into(), address);
        }
        Ok(self.by_local_name.get(name))
    }

    pub fn owns(&self, address: &Address) -> bool {
        self.local_names.contains_key(&address.to_string())
    }

    /// What this client calls a printed address.
    pub fn localise<'a>(&'a self, label: &'a str) -> &'a str {
        self.local_names.get(label).map_or(label, String::as_str)
    }

    pub fn delete_all(&mut self, hub: &Hub) {
        self.by_local_name.drain().for_each(|(_, address)| hub.delete(&address));
    }
}

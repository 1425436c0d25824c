//! Who may log in, and what each may do.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use argon2::password_hash::rand_core::OsRng;
use argon2::password_hash::{PasswordHashString, SaltString};
use argon2::{Algorithm, Argon2, PasswordHasher, PasswordVerifier};
use ring::hmac;
use serde::{Deserialize, Deserializer, de};
use tokio::sync::Semaphore;

use crate::{Address, Error};

/// Each check of a password takes 19 MiB and a core, so a flood of logins waits in line.
const MAX_CHECKS_AT_ONCE: usize = 1;

/// Makes the salted argon2 hash that stands for a password in the configuration file.
pub fn hash_password(password: &str) -> Result<String, Error> {
    let salt = SaltString::generate(&mut OsRng);
    let hash = Argon2::default().hash_password(password.as_bytes(), &salt);
    hash.map(|hash| hash.to_string()).map_err(|error| Error::Config(format!("cannot hash it: {error}")))
}

/// One `[[user]]` table of the configuration file.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    name: String,
    #[serde(deserialize_with = "argon2_hash")]
    password_hash: PasswordHashString,
    #[serde(default)]
    send: Vec<Address>,
    #[serde(default)]
    receive: Vec<Address>,
    #[serde(default)]
    monitor: Vec<Address>,
    #[serde(default)]
    admin: Vec<Address>,
}

impl fmt::Debug for User {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("User").field("name", &self.name).finish_non_exhaustive()
    }
}

fn argon2_hash<'de, D: Deserializer<'de>>(input: D) -> Result<PasswordHashString, D::Error> {
    let hash = PasswordHashString::new(String::deserialize(input)?.trim()).ok();
    hash.filter(|hash| Algorithm::try_from(hash.algorithm()).is_ok() && hash.hash().is_some())
        .ok_or_else(|| de::Error::custom("expected an argon2 hash, as printed by `stowlog hash-password`"))
}

/// Something that a user may be allowed to do to a destination. An admin may do all of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Right {
    Send,
    Receive,
    /// To see depths, counters and connections, but no message.
    Monitor,
    Admin,
}

/// Who is at the other end of a connection.
#[derive(Clone)]
pub(crate) enum Identity {
    /// The broker has no users.
    Anyone,
    User(Arc<User>),
}

impl Identity {
    pub fn name(&self) -> Option<&str> {
        match self {
            Identity::Anyone => None,
            Identity::User(user) => Some(&user.name),
        }
    }

    /// A pattern is allowed only if one grant covers all of it. Reading a virtual topic's queue
    /// is reading the topic, so it takes both rights.
    pub fn may(&self, right: Right, address: &Address) -> bool {
        let Identity::User(user) = self else { return true };
        let granted = match right {
            Right::Send => &user.send,
            Right::Receive => &user.receive,
            Right::Monitor => &user.monitor,
            Right::Admin => &user.admin,
        };
        let is_granted =
            |address: &Address| granted.iter().chain(&user.admin).any(|grant| grant.covers(address));
        is_granted(address)
            && (matches!(right, Right::Send | Right::Monitor)
                || address.virtual_source().is_none_or(|t| is_granted(&t)))
    }
}

struct Account {
    user: Arc<User>,
    /// A keyed digest of the password once it has passed argon2, so that only the first login is slow.
    proven: OnceLock<hmac::Tag>,
}

pub(crate) struct Users {
    accounts: HashMap<String, Account>,
    digest_key: hmac::Key,
    checks: Arc<Semaphore>,
}

impl Users {
    pub fn new(users: &[User]) -> Result<Self, Error> {
        let mut accounts = HashMap::new();
        for user in users {
            let account = Account { user: Arc::new(user.clone()), proven: OnceLock::new() };
            if accounts.insert(user.name.clone(), account).is_some() {
                return Err(Error::Config(format!("there are two users named {:?}", user.name)));
            }
        }
        let digest_key = hmac::Key::new(hmac::HMAC_SHA256, uuid::Uuid::new_v4().as_bytes());
        Ok(Self { accounts, digest_key, checks: Arc::new(Semaphore::new(MAX_CHECKS_AT_ONCE)) })
    }

    /// Who a client that logged in under earlier settings is under these, if anyone.
    pub fn renew(&self, earlier: &Identity) -> Option<Identity> {
        if self.accounts.is_empty() {
            return Some(Identity::Anyone);
        }
        Some(Identity::User(self.accounts.get(earlier.name()?)?.user.clone()))
    }

    pub async fn log_in(&self, name: &str, password: &str) -> Option<Identity> {
        let Some(stand_in) = self.accounts.values().next() else { return Some(Identity::Anyone) };
        let account = self.accounts.get(name);
        let is_proven = || {
            let digest = account.and_then(|account| account.proven.get());
            digest
                .is_some_and(|tag| hmac::verify(&self.digest_key, password.as_bytes(), tag.as_ref()).is_ok())
        };
        if !is_proven() {
            let turn = self.checks.clone().acquire_owned().await.ok()?;
            if !is_proven() {
                // An unknown name costs as much as a known one, so that timing does not tell them apart.
                let (user, attempt) = (account.unwrap_or(stand_in).user.clone(), password.to_owned());
                let check = move || {
                    let hash = user.password_hash.password_hash();
                    Argon2::default().verify_password(attempt.as_bytes(), &hash).ok().map(|()| turn)
                };
                let _turn = tokio::task::spawn_blocking(check).await.ok()??;
                account?.proven.get_or_init(|| hmac::sign(&self.digest_key, password.as_bytes()));
            }
        }
        Some(Identity::User(account?.user.clone()))
    }
}

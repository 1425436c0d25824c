//! What all connections share, whatever they speak.

use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use stowlog::{Event, Options};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::routing::{Hub, Router};
use crate::socket::Budget;
use crate::traffic::Traffic;
use crate::users::Users;
use crate::{Config, Error, TlsFiles};

pub(crate) struct Shared {
    pub hub: Arc<Hub>,
    pub router: Router,
    pub users: Users,
    pub tls: Option<TlsAcceptor>,
    pub budget: Arc<Budget>,
    pub traffic: Traffic,
    /// Each connection keeps one receiver for as long as it lives, which is how they are counted.
    presence: watch::Sender<()>,
    is_stopping: watch::Sender<bool>,
}

impl Shared {
    /// Checks the settings, and only then opens the store.
    pub fn open(config: &Config) -> Result<Self, Error> {
        let limits = &config.limits;
        if limits.headers > limits.frame || limits.frame > limits.socket_memory {
            return Err(Error::Config("the limits must have headers <= frame <= socket_memory".into()));
        }
        let (users, tls) =
            (Users::new(&config.users)?, config.tls.as_ref().map(TlsFiles::acceptor).transpose()?);
        let observer = Arc::new(OnceLock::<Weak<Hub>>::new());
        let observed = observer.clone();
        let mut options = Options::new().memory(config.memory).io(config.io).durability(config.durability);
        if let Some(bytes) = config.max_disk {
            options = options.max_disk(bytes);
        }
        if config.standby {
            check_standby(&config.data)?;
            options = options.lock_timeout(Duration::MAX);
        }
        let options = options.on_event(move |event| {
            if let Event::Rebuilding { done_bytes, total_bytes } = event {
                tracing::info!(done_bytes, total_bytes, "rebuilding the index");
            } else if let Some(hub) = observed.get().and_then(Weak::upgrade) {
                hub.observe(event);
            }
        });
        let hub = Arc::new(Hub::new(options.open(&config.data)?, config));
        observer.get_or_init(|| Arc::downgrade(&hub));
        let budget = Budget::new(limits.socket_memory as usize);
        let (router, traffic, presence, is_stopping) = Default::default();
        Ok(Self { hub, router, users, tls, budget, traffic, presence, is_stopping })
    }

    /// Counts one more connection until the result is dropped.
    pub fn admit(&self) -> impl Send + use<> {
        self.presence.subscribe()
    }

    pub fn connections(&self) -> usize {
        self.presence.receiver_count()
    }

    /// Resolves when connections must wind up.
    pub async fn stopping(&self) {
        let _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }

    /// Has every connection finish its writes and close, and waits for them.
    pub async fn stop(&self) {
        self.is_stopping.send_replace(true);
        self.presence.closed().await;
    }
}

/// A standby on another machine would find the directory free at once, and write beside the primary.
fn check_standby(data: &Path) -> Result<(), Error> {
    let data = std::path::absolute(data).map_err(Error::System)?;
    let file_system = data.ancestors().find_map(|path| rustix::fs::statfs(path).ok());
    if file_system.is_some_and(|found| found.f_type == rustix::fs::NFS_SUPER_MAGIC) {
        return Err(Error::Config(
            "--standby cannot be used on NFS, where a lock holds on one machine only".into(),
        ));
    }
    Ok(())
}

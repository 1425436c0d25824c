//! What all connections share, whatever they speak.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use stowlog::{Event, Store};
use tokio::sync::watch;

use crate::routing::{Hub, Router, cron};
use crate::settings::Settings;
use crate::socket::Budget;
use crate::traffic::Traffic;
use crate::{Config, Error};

/// Reads the configuration afresh.
pub(crate) type Source = Box<dyn Fn() -> Result<Config, Error> + Send>;
type Observer = Arc<OnceLock<Weak<Hub>>>;

pub(crate) struct Shared {
    pub hub: Arc<Hub>,
    pub router: Router,
    pub budget: Arc<Budget>,
    pub traffic: Traffic,
    /// Locked for a whole reload, so that two cannot interleave.
    source: Mutex<Source>,
    settings: watch::Sender<Arc<Settings>>,
    /// Each connection keeps one receiver for as long as it lives, which is how they are counted.
    open_connections: watch::Sender<()>,
    is_stopping: watch::Sender<bool>,
}

impl Shared {
    /// Checks the settings, and only then opens the store.
    pub fn open(source: Source) -> Result<Self, Error> {
        let (mut settings, observer) = (Settings::new(source()?)?, Observer::default());
        let mut store = open_store(&settings.config, &observer)?;
        // A standby may have waited for months, and its files may have changed meanwhile.
        while settings.config.standby {
            let latest = match source().and_then(Settings::new).and_then(Settings::checked) {
                Ok(latest) => latest,
                Err(error) => {
                    tracing::error!(%error, "taking over with the settings that were read at the start");
                    break;
                }
            };
            let opened_with = std::mem::replace(&mut settings, latest).config;
            if opened_with.opens_the_store_like(&settings.config) {
                break;
            }
            store.close()?;
            store = open_store(&settings.config, &observer)?;
        }
        let shared = Self::new(store, settings, source, false);
        cron::pin_all(&shared.hub)?;
        observer.get_or_init(|| Arc::downgrade(&shared.hub));
        Ok(shared)
    }

    /// Serves a store that a program has open, and goes on using.
    pub fn on_store(store: Store, source: Source) -> Result<Self, Error> {
        Ok(Self::new(store, Settings::new(source()?)?, source, true))
    }

    fn new(store: Store, settings: Settings, source: Source, is_guest: bool) -> Self {
        let hub = Arc::new(Hub::new(store, &settings.config, is_guest));
        let budget = Budget::new(settings.config.limits.socket_memory as usize);
        let (source, settings) = (Mutex::new(source), watch::Sender::new(Arc::new(settings)));
        let router = Router::new(budget.clone());
        let (traffic, open_connections, is_stopping) = Default::default();
        Self { hub, router, budget, traffic, source, settings, open_connections, is_stopping }
    }

    /// The settings that are in force now.
    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    /// The same, for a connection that must follow reloads.
    pub fn watch_settings(&self) -> watch::Receiver<Arc<Settings>> {
        self.settings.subscribe()
    }

    /// Reads the files again, applies all of them or nothing, and logs the outcome. It blocks.
    /// The result lists the keys that have changed but need a restart.
    pub fn reload(&self) -> Result<Vec<&'static str>, Error> {
        let source = self.source.lock();
        let read = source().and_then(|config| self.settings().reloaded(config));
        let (settings, needs_restart) = read.inspect_err(
            |error| tracing::error!(%error, "cannot reload the settings, so nothing has changed"),
        )?;
        self.hub.configure(&settings.config);
        self.budget.set_limit(settings.config.limits.socket_memory as usize);
        self.settings.send_replace(Arc::new(settings));
        if !needs_restart.is_empty() {
            tracing::warn!(keys = needs_restart.join(", "), "these settings change only at a restart");
        }
        tracing::info!("reloaded the settings");
        Ok(needs_restart)
    }

    /// Counts one more connection until the result is dropped.
    pub fn admit(&self) -> impl Send + use<> {
        self.open_connections.subscribe()
    }

    pub fn connections(&self) -> usize {
        self.open_connections.receiver_count()
    }

    pub fn max_connections(&self) -> usize {
        let settings = self.settings.borrow();
        settings.config.limits.connections.min(settings.ports.max_stomp_connections)
    }

    /// Resolves when connections must close.
    pub async fn stopping(&self) {
        let _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }

    /// Has every connection finish its writes and close, and waits for them.
    pub async fn stop(&self) {
        self.is_stopping.send_replace(true);
        self.open_connections.closed().await;
    }
}

fn open_store(config: &Config, observer: &Observer) -> Result<Store, Error> {
    let (mut options, observer) = (config.store_options(), observer.clone());
    if config.standby {
        options = options.lock_timeout(Duration::MAX);
    }
    let options = options.on_event(move |event| {
        if let Event::Rebuilding { done_bytes, total_bytes } = event {
            tracing::info!(done_bytes, total_bytes, "rebuilding the index");
        } else if let Some(hub) = observer.get().and_then(Weak::upgrade) {
            hub.observe(event);
        }
    });
    Ok(options.open(&config.data)?)
}

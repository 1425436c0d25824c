//! What all requests share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::backup::Backups;
use super::guard::Hosts;
use super::health::Probe;
use super::problem::Problem;
use crate::policy::dead_letter_queues;
use crate::shared::Shared;
use crate::{Address, Config};

const READS_AT_ONCE: usize = 2;
const CHANGES_AT_ONCE: usize = 4;
/// How long a request waits for its turn.
const MAX_WAIT: Duration = Duration::from_secs(30);

pub struct App {
    pub shared: Arc<Shared>,
    pub has_users: bool,
    pub memory_budget_bytes: u64,
    pub max_disk_bytes: Option<u64>,
    pub dead_letter_queues: Vec<Address>,
    pub started: Instant,
    pub hosts: Hosts,
    pub probe: Probe,
    pub backups: Backups,
    /// Apart from `changes`, so that an operator can watch a long one.
    pub reads: Turns,
    pub changes: Turns,
}

impl App {
    pub fn new(shared: Arc<Shared>, config: &Config) -> Arc<Self> {
        Arc::new(Self {
            has_users: !config.users.is_empty(),
            memory_budget_bytes: config.memory,
            max_disk_bytes: config.max_disk,
            dead_letter_queues: dead_letter_queues(&config.destinations),
            started: Instant::now(),
            hosts: Hosts::new(config),
            probe: Probe::new(shared.hub.store.clone()),
            backups: Backups::new(config.backups.clone()),
            reads: Turns::new(READS_AT_ONCE),
            changes: Turns::new(CHANGES_AT_ONCE),
            shared,
        })
    }
}

/// Bounds the threads that block on the store.
#[derive(Clone)]
pub struct Turns(Arc<Semaphore>);

impl Turns {
    fn new(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    /// Once begun, `work` keeps its turn and runs to its end, even if the client goes away.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let Ok(Ok(turn)) = timeout(MAX_WAIT, self.0.acquire_owned()).await else {
            return Err(Problem::unavailable("the broker is busy with other requests; try again"));
        };
        tokio::task::spawn_blocking(move || (work(), turn).0).await.map_err(Problem::internal)?
    }
}

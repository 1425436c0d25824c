//! `/api/status`, which is cheap enough to poll, and `/api/report`, which looks at every destination.

use axum::Json;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use stowlog::{DestinationReport, StoreReport};

use crate::http::caller::Caller;
use crate::http::problem::Problem;
use crate::traffic::Totals;
use crate::users::Right;
use crate::{Address, Kind};

#[derive(Debug, Serialize)]
pub struct Status {
    version: &'static str,
    io: String,
    user: Option<String>,
    operator: bool,
    can_back_up: bool,
    dead_letter_queues: Vec<String>,
    pub uptime_ms: u64,
    pub connections: u64,
    #[serde(flatten)]
    pub traffic: Totals,
    pub resident_bytes: u64,
    pub memory_budget_bytes: u64,
    pub max_disk_bytes: Option<u64>,
    pub appended_bytes: u64,
    pub unconfirmed_bytes: u64,
    pub compacted_bytes: u64,
    pub checkpoints: u64,
    pub damaged_messages: u64,
}

impl Status {
    pub fn of(caller: &Caller) -> Self {
        let (app, shared) = (&caller.app, &caller.app.shared);
        let stats = shared.hub.store.stats();
        let dead_letter_queues = crate::policy::dead_letter_queues(&shared.settings().config.destinations);
        let dead_letter_queues = dead_letter_queues.iter().filter(|queue| caller.may(Right::Admin, queue));
        Self {
            version: env!("CARGO_PKG_VERSION"),
            io: shared.hub.store.io_path(),
            user: caller.identity.name().map(String::from),
            operator: caller.is_operator,
            can_back_up: caller.is_operator && app.backup_directory.is_some(),
            dead_letter_queues: dead_letter_queues.map(Address::to_string).collect(),
            uptime_ms: app.started.elapsed().as_millis() as u64,
            connections: shared.connections() as u64,
            traffic: shared.traffic.totals(),
            resident_bytes: memory_stats::memory_stats().map_or(0, |memory| memory.physical_mem as u64),
            memory_budget_bytes: app.memory_budget_bytes,
            max_disk_bytes: app.max_disk_bytes,
            appended_bytes: stats.appended_bytes,
            unconfirmed_bytes: stats.unconfirmed_bytes,
            compacted_bytes: stats.compacted_bytes,
            checkpoints: stats.checkpoints,
            damaged_messages: stats.damaged_messages,
        }
    }
}

pub fn status(caller: &Caller, _: IgnoredAny) -> Result<Json<Status>, Problem> {
    Ok(Json(Status::of(caller)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    #[serde(rename = "match")]
    pattern: Option<Address>,
}

pub fn report(caller: &Caller, Filter { pattern }: Filter) -> Result<Json<StoreReport>, Problem> {
    let mut report = visible_report(caller)?;
    if let Some(pattern) = pattern {
        report.destinations.retain(|destination| pattern.covers(&address_of(destination)));
    }
    Ok(Json(report))
}

/// The store's report, less what the caller is not an admin of.
pub fn visible_report(caller: &Caller) -> Result<StoreReport, Problem> {
    let mut report = caller.app.shared.hub.store.report()?;
    if !caller.is_operator {
        report.destinations.retain(|destination| caller.may(Right::Admin, &address_of(destination)));
        report.in_doubt.clear();
    }
    Ok(report)
}

pub fn address_of(destination: &DestinationReport) -> Address {
    Address::new(if destination.topic { Kind::Topic } else { Kind::Queue }, &destination.name)
}

//! `stowlog admin backup`.

use std::time::Duration;

use anyhow::bail;
use serde::Deserialize;
use serde_json::json;
use stowlog::BackupStats;

use crate::directory::byte_progress;
use crate::remote::Client;

const POLL_PERIOD: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
struct Backup {
    started_ms: u64,
    #[serde(flatten)]
    state: State,
}

#[derive(Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
enum State {
    Running { done_bytes: u64, total_bytes: u64 },
    Done(BackupStats),
    Failed { error: String },
}

pub fn run(client: &Client, name: Option<String>, json: bool) -> anyhow::Result<()> {
    let ours: Backup = client.post("/api/backup", json!({ "name": name }))?;
    let bar = byte_progress(Some(0))?;
    let stats = loop {
        std::thread::sleep(POLL_PERIOD);
        let latest: Option<Backup> = client.get("/api/backup", &[])?;
        match latest.filter(|latest| latest.started_ms == ours.started_ms).map(|latest| latest.state) {
            Some(State::Running { done_bytes, total_bytes }) => {
                bar.set_length(total_bytes);
                bar.set_position(done_bytes);
            }
            Some(State::Done(stats)) => break stats,
            Some(State::Failed { error }) => bail!("the backup failed: {error}"),
            None => {
                bail!("the broker has restarted or begun another backup; its log tells how this one ended")
            }
        }
    };
    drop(bar);
    crate::backup::print(&stats, json)
}
